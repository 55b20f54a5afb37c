"""From any PyTorch model and its data to features, or to a profile."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn
from torch.utils.data import TensorDataset

from layerscope.capture.extraction import LayerShape, capture
from layerscope.capture.feeds import Feed, feed
from layerscope.capture.state import seeded, unwrap
from layerscope.capture.untrained import untrained_copy
from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.labels import read_labels
from layerscope.numerics.backend import select_backend
from layerscope.options import CAPTURE, PROBING, Options, takes
from layerscope.probes.choosing import chosen_probes
from layerscope.probes.rows import check_size
from layerscope.probes.selection import groups_by_split, in_order_of
from layerscope.probes.targets import CLASSES, interpreted
from layerscope.profile import Profile
from layerscope.profiling import profile_of
from layerscope.splits import TEST_SHARE


@takes(CAPTURE, but=("baseline", "max_rows", "name"))
def extract(
    model: nn.Module, data: Any, **options: Any
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return `{layer: array of n rows}` in depth order, and the labels from the same pass.

    `data` is a Dataset or DataLoader of (input, label) or of dicts, a pair (inputs, labels), or
    any iterable of batches. Rows come in the data set's order, whether or not a loader shuffles.
    """
    chosen = Options.of(extract, options)
    with seeded(chosen.seed):
        show = partial(_show_shapes, chosen)
        captured = capture(model, feed(data, chosen).batches, chosen, on_first_batch=show)
    return captured.features, captured.labels


@takes(CAPTURE, PROBING)
def probe(model: nn.Module, train: Any, test: Any = None, **options: Any) -> Profile:
    """Profile a model's layers: fit probes on `train`, and score them on `test`.

    Each is a Dataset, a DataLoader, a pair (inputs, labels), or any iterable of batches. Without
    `test`, a fifth of the rows is held out. Labels may be classes, numbers, 0/1 columns or absent.

    >>> profile = layerscope.probe(model, train, test, layers=["blocks.*"])
    >>> print(profile)
    """
    chosen = Options.of(probe, options)
    if (
        isinstance(train, tuple | TensorDataset)
        and (labels := feed(train, Options()).labels) is not None
    ):
        # All the labels say what they are better than a sample does, and before the long work.
        kind, _ = interpreted({"train": read_labels(labels, "the train labels")}, chosen.task)
        chosen = replace(chosen, task="classification") if kind == CLASSES else chosen
    with seeded(chosen.seed):
        if test is None:
            # Enough for `max_rows` training rows once the test rows are held out.
            both = chosen.max_rows and math.ceil(chosen.max_rows / (1 - TEST_SHARE))
            feeds = {"train": feed(train, replace(chosen, max_rows=both))}
        else:
            feeds = {"train": feed(train, chosen), "test": feed(_matched(train, test), chosen)}
        return profile_model(
            model, feeds, replace(chosen, groups=_groups_of_rows(chosen.groups, feeds))
        )


def _matched(train: Any, test: Any) -> Any:
    if not (isinstance(train, tuple) and isinstance(test, tuple) and len(train) == len(test)):
        return in_order_of(train, test, "the data")
    return tuple(in_order_of(*pair, "the data") for pair in zip(train, test, strict=True))


def _groups_of_rows(groups: Any, feeds: Mapping[str, Feed]) -> Any:
    """The ids go by the data set's rows, of which only some may be captured."""
    taken = []
    for split, ids in groups_by_split(groups).items():
        data = feeds.get(split)
        if not data or (data.dataset is not None and len(ids) != len(data.dataset)):
            count = len(data.dataset) if data else 0
            raise LayerscopeError(f"`groups` has {len(ids):,} ids for the {count:,} {split} rows.")
        taken.append(ids if data.rows is None else ids[data.rows])
    return taken[0] if len(taken) == 1 else taken or None


def profile_model(model: nn.Module, feeds: Mapping[str, Feed], options: Options) -> Profile:
    # A mistyped probe must not wait for the features.
    chosen_probes(options)
    kind = type(unwrap(model)).__name__
    features = features_of(model, feeds, options, keep_on_gpu=select_backend(options.device).on_gpu)
    origins = {split: data.origin(split, options.seed) for split, data in feeds.items()}
    profile = profile_of(features, origins, replace(options, name=options.name or kind))
    profile.params = {"model": kind, "pool": "mean"} | profile.params
    return profile


def features_of(
    model: nn.Module, feeds: Mapping[str, Feed], options: Options, keep_on_gpu: bool = False
) -> Iterator[Features]:
    """Yield the model's features and then, with `baseline`, those of its untrained copy."""
    if options.baseline and any(isinstance(data.batches, Iterator) for data in feeds.values()):
        raise LayerscopeError("The baseline reads the data again, which a generator cannot do.")
    layers: list[str] = []

    def check_shapes(shapes: dict[str, LayerShape]) -> None:
        _show_shapes(options, shapes)
        layers.extend(shapes)
        if (rows := feeds["train"].rows) is not None:
            count, backend = (
                min(len(rows), options.max_rows or len(rows)),
                select_backend(options.device),
            )
            for layer, shape in shapes.items():
                check_size(backend, count, shape.width, f"Layer {layer!r}")

    def both_splits(network: nn.Module) -> Features:
        captured = []
        # Random transforms then repeat, also for the baseline.
        with seeded(options.seed):
            for data in feeds.values():
                same = replace(options, layers=layers or options.layers)
                first = None if layers else check_shapes
                captured.append(capture(network, data.batches, same, keep_on_gpu, first))
        labels: Any = [each.labels for each in captured]
        if options.task != "regression" and all(each is not None for each in labels):
            # By name: two ImageFolders number their classes differently if one lacks a class.
            names = [
                data.class_names(own) for data, own in zip(feeds.values(), labels, strict=True)
            ]
            labels = labels if any(each is None for each in names) else names
        return Features(
            *(
                part
                for each, own in zip(captured, labels, strict=True)
                for part in (each.features, own)
            )
        )

    yield both_splits(model)
    if options.baseline:
        yield both_splits(untrained_copy(model, options.seed))


def _show_shapes(options: Options, shapes: dict[str, LayerShape]) -> None:
    if options.verbose:
        indent = max(map(len, shapes))
        say("Layers, before and after pooling:")
        for layer, shape in shapes.items():
            say(f"  {layer:<{indent}}  {shape}")
