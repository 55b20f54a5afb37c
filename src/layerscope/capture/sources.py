"""Data that layerscope has opened itself, as feeds for a model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.capture.batches import Batch
from layerscope.capture.featuring import features_of, profile_model
from layerscope.capture.feeds import Feed, rows_at_once
from layerscope.capture.loading import LoadedModel, load_model
from layerscope.capture.reading import Reader
from layerscope.datasets.source import TOKENS, Source, Split
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.options import Options
from layerscope.privacy import without_folders
from layerscope.probes.targets import CLASSES, MULTILABEL, VALUES
from layerscope.profile import Profile


@dataclass
class _Batches:
    reader: Reader
    split: Split
    places: np.ndarray
    size: int

    def __iter__(self) -> Iterator[Batch]:
        rows = self.split.rows[self.places]
        return self.reader.batches(
            self.split, np.split(rows, range(self.size, len(rows), self.size))
        )


def source_feeds(model: LoadedModel, source: Source, options: Options) -> dict[str, Feed]:
    reader = Reader(model, source)
    size = options.batch_size or rows_at_once(reader.row_bytes(source.train))
    names = np.array(source.classes) if source.given is None else source.given

    def feed_of(split: Split) -> Feed:
        load = partial(_Batches, reader, split)
        return Feed(
            load(np.arange(len(split.rows)), size),
            rows=split.rows,
            load=load,
            batch_size=options.batch_size,
            max_rows=options.max_rows,
            groups=None if split.groups is None else split.groups[split.rows],
            known=split.origin(),
            classes=names if source.target in (CLASSES, TOKENS) else None,
            label_columns=source.classes if source.target in (MULTILABEL, VALUES) else (),
            notes=reader.notes,
        )

    return {name: feed_of(split) for name, split in source.splits.items()}


def suited(options: Options, source: Source) -> Options:
    """All the labels have said what they are, better than a sample of them could."""
    if source.target == TOKENS and options.pool not in ("mean", "tokens"):
        raise LayerscopeError(f"{source.name} has a label for each word, so `pool` must be tokens.")
    pool = "tokens" if source.target == TOKENS else options.pool
    tasks = {CLASSES: "classification", TOKENS: "classification", VALUES: "regression"}
    is_open = options.task == "auto" and source.given is not None
    return replace(
        options, pool=pool, task=tasks.get(str(source.target), "auto") if is_open else options.task
    )


def source_features(model: LoadedModel, source: Source, options: Options) -> Iterator[Features]:
    options = suited(options, source)
    return features_of(model.network, source_feeds(model, source, options), options)


def profile_source(model: LoadedModel, source: Source, options: Options) -> Profile:
    options = suited(options, source)
    feeds = source_feeds(model, source.sampled(options.max_rows, options.seed), options)
    profile = profile_model(model.network, feeds, options)
    profile.notes += source.notes
    return profile


def probe_source(spec: str, weights: Path | None, source: Source, options: Options) -> Profile:
    """`layerscope probe --model`."""
    model, described = load_model(spec, weights), without_folders(spec)
    extras: dict[str, Any] = {"weights": _with_folder(weights)} if weights else {}
    differences = [*extras.values(), *[f"pool {options.pool}"] * (options.pool != "mean")]
    variant = f" ({', '.join(differences)})" if differences else ""
    name = options.name or f"{described}{variant} on {source.name}"
    profile = profile_source(model, source, replace(options, name=name))
    profile.params |= {"model": described, "dataset": source.name} | extras
    return profile


def _with_folder(weights: Path) -> str:
    """Checkpoints often share a name. A home folder's name is the user's, and stays private."""
    folder = weights.absolute().parent
    is_plain = folder.resolve() in (Path.cwd().resolve(), Path.home().resolve())
    return weights.name if is_plain else f"{folder.resolve().name}/{weights.name}"
