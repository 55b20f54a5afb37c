"""The Python calls that take a PyTorch model and its data."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn
from torch.utils.data import TensorDataset

from layerscope.capture.extraction import capture
from layerscope.capture.featuring import profile_model, show_shapes
from layerscope.capture.feeds import Feed, feed
from layerscope.capture.loading import with_preprocessing
from layerscope.capture.raw import as_table, raw_source
from layerscope.capture.sources import profile_source, source_feeds, suited
from layerscope.capture.state import seeded
from layerscope.console import say
from layerscope.datasets.sources import surveyed
from layerscope.datasets.splitting import unsplit_source
from layerscope.errors import LayerscopeError
from layerscope.labels import read_labels
from layerscope.options import CAPTURE, PROBING, READING, Options, takes
from layerscope.probes.selection import groups_by_split, in_order_of
from layerscope.probes.targets import CLASSES, interpreted
from layerscope.profile import Profile
from layerscope.splits import TEST_SHARE


@takes(READING, CAPTURE, but=("baseline", "max_rows", "name", "group_column", "split_column"))
def extract(
    model: nn.Module, data: Any, **options: Any
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return `{layer: array of n rows}` in depth order, and the labels from the same pass.

    `data` is as for `probe`. Rows come in the data set's order, whether or not a loader shuffles.
    """
    chosen = Options.of(extract, options)
    with seeded(chosen.seed):
        if table := as_table(data, chosen):
            # Only tags need reading here, since no probe asks what kind the labels are.
            read = table if table.has_tags else replace(table, labels=None)
            source = surveyed(unsplit_source("the data", read, "classification"))
            chosen = suited(chosen, source)
            fed = source_feeds(with_preprocessing(model, chosen), source, chosen)["train"]
        else:
            fed = feed(data, chosen)
        (captured,) = capture(model, [fed], chosen, on_first_batch=partial(show_shapes, chosen))
    for note in (*captured.notes, *fed.notes()):
        say(note)
    if table and table.labels is not None and not table.has_tags:
        return captured.features, table.labels[captured.about.rows]
    return captured.features, fed.named(captured.labels)


@takes(READING, CAPTURE, PROBING)
def probe(model: nn.Module, train: Any, test: Any = None, **options: Any) -> Profile:
    """Profile a model's layers: fit probes on `train`, and score them on `test`.

    Each is a Dataset, a DataLoader, a pair (inputs, labels), or any iterable of batches. Texts,
    images and recordings may also come as a DataFrame, a Hugging Face data set or a table's path.
    Without `test`, a fifth of the rows is held out. Labels may be classes, numbers, 0/1 columns or
    absent.

    >>> profile = layerscope.probe(model, train, test, layers=["blocks.*"])
    >>> print(profile)
    """
    chosen = Options.of(probe, options)
    with seeded(chosen.seed):
        if source := raw_source(train, test, chosen):
            loaded = with_preprocessing(model, chosen)
            return profile_source(loaded, source, replace(chosen, groups=None))
        chosen = _with_task(train, chosen)
        if test is None:
            # Enough for `max_rows` training rows once the test rows are held out.
            both = chosen.max_rows and math.ceil(chosen.max_rows / (1 - TEST_SHARE))
            feeds = {"train": feed(train, replace(chosen, max_rows=both))}
        else:
            feeds = {"train": feed(train, chosen), "test": feed(_matched(train, test), chosen)}
        _hand_out(chosen.groups, feeds)
        return profile_model(model, feeds, replace(chosen, groups=None))


def _with_task(train: Any, options: Options) -> Options:
    """All the labels say what they are better than a sample does, and before the long work."""
    if options.pool == "tokens" and options.task == "auto":
        return options
    is_whole = isinstance(train, tuple | TensorDataset)
    if not is_whole or (labels := feed(train, Options()).labels) is None:
        return options
    kind, _ = interpreted({"train": read_labels(labels, "the train labels")}, options.task)
    return replace(options, task="classification") if kind == CLASSES else options


def _matched(train: Any, test: Any) -> Any:
    if not (isinstance(train, tuple) and isinstance(test, tuple) and len(train) == len(test)):
        return in_order_of(train, test, "the data")
    return tuple(in_order_of(*pair, "the data") for pair in zip(train, test, strict=True))


def _hand_out(groups: Any, feeds: dict[str, Feed]) -> None:
    """The ids go by the data set's rows, of which only some may be captured."""
    for split, ids in groups_by_split(groups).items():
        data = feeds.get(split)
        if not data or (data.dataset is not None and len(ids) != len(data.dataset)):
            count = len(data.dataset) if data else 0
            raise LayerscopeError(f"`groups` has {len(ids):,} ids for the {count:,} {split} rows.")
        data.groups = ids if data.rows is None else ids[data.rows]
