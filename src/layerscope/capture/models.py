"""From any PyTorch model and its data to features, or to a profile."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from layerscope.capture.extraction import LayerShape, capture
from layerscope.capture.feeds import Feed, feed
from layerscope.capture.state import seeded, unwrap
from layerscope.capture.untrained import untrained_copy
from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.numerics.backend import select_backend
from layerscope.options import CAPTURE, PROBING, Options, takes
from layerscope.probes.choosing import chosen_probes
from layerscope.probes.rows import check_size
from layerscope.profile import Profile
from layerscope.profiling import profile_of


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
def probe(model: nn.Module, train: Any, test: Any, **options: Any) -> Profile:
    """Profile a model's layers: fit probes on `train`, and score them on `test`.

    Each is a Dataset, a DataLoader, a pair (inputs, labels), or any iterable of batches.

    >>> profile = layerscope.probe(model, train, test, layers=["blocks.*"])
    >>> print(profile)
    """
    chosen = Options.of(probe, options)
    with seeded(chosen.seed):
        feeds = {"train": feed(train, chosen), "test": feed(test, chosen)}
        return profile_model(model, feeds, chosen)


def profile_model(model: nn.Module, feeds: Mapping[str, Feed], options: Options) -> Profile:
    # A mistyped probe must not wait for the features.
    options = replace(options, probes=chosen_probes(options))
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
        train, test = captured
        if train.labels is None or test.labels is None:
            raise LayerscopeError(
                "The data has no labels. Yield (input, label), or dicts with the key 'label'."
            )
        # By name: two ImageFolders number their classes differently if one lacks a class.
        names = feeds["train"].class_names(train.labels), feeds["test"].class_names(test.labels)
        labels: Any = (train.labels, test.labels) if any(each is None for each in names) else names
        return Features(train.features, labels[0], test.features, labels[1])

    yield both_splits(model)
    if options.baseline:
        yield both_splits(untrained_copy(model, options.seed))


def _show_shapes(options: Options, shapes: dict[str, LayerShape]) -> None:
    if options.verbose:
        indent = max(map(len, shapes))
        say("Layers, before and after pooling:")
        for layer, shape in shapes.items():
            say(f"  {layer:<{indent}}  {shape}")
