"""From features to a profile. Python, the command and the pipeline all come through here."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.datasets.origins import (
    Origin,
    rows_of,
    sheet,
    texts,
    thumbnails,
    trace_samples,
    with_neighbours,
)
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.numerics.backend import on_device
from layerscope.options import CAPTURE, PROBING, Options, takes
from layerscope.probes.comparing import cka_matrix
from layerscope.probes.run import Known, run_probes
from layerscope.probes.study import SPLITS
from layerscope.profile import Profile
from layerscope.reports.samples import hardest_samples
from layerscope.reports.similarity import Similarity
from layerscope.runs import Run

Layers = Mapping[str, Any]
Compared = Layers | tuple[Layers, Any] | Features


def profile_of(
    features: Iterable[Features],
    origins: Mapping[str, Origin],
    options: Options,
    known: Iterable[Known] = (),
) -> Profile:
    """`features` yields the model's and then any baseline's, so only one is held at a time."""
    stores = chain(known, repeat(None))
    each_options = chain([options], repeat(replace(options, maps=False)))
    profile, *untrained = map(_probed, features, each_options, stores)
    profile.untrained = untrained[0] if untrained else None
    profile.notes += [note for origin in origins.values() for note in origin.notes]
    # Test rows that were held out come from the same data as the training rows.
    origins = {split: origins.get(split, origins["train"]) for split in SPLITS if origins}
    for split, origin in origins.items():
        trace_samples(profile.samples, split, origin)
    if origins:
        shown = with_neighbours(hardest_samples(profile))
        mapped = rows_of(profile.mapped_samples())
        profile.thumbnails, profile.sheet = thumbnails(shown, origins), sheet(mapped, origins)
        profile.texts = texts(shown + mapped, origins)
    profile.name = options.name or profile.name
    chosen = {name: _plain(v) for name, v in options.chosen(CAPTURE).items() if name != "baseline"}
    profile.params = {"seed": int(options.seed)} | chosen
    return profile


def _probed(features: Features, options: Options, known: Known | None) -> Profile:
    return on_device(
        options.device,
        _in_memory(features.train),
        lambda device: run_probes(features, replace(options, device=device), known),
    )


def _in_memory(layers: Any) -> Iterable[Any]:
    """A mapping other than a dict may load each layer when it is asked for."""
    return layers.values() if isinstance(layers, dict) else ()


def _plain(option: Any) -> Any:
    if isinstance(option, np.generic):
        return option.item()
    return "custom" if callable(option) else option


@takes(PROBING)
def probe_arrays(
    train: Layers,
    train_labels: Any = None,
    test: Layers | None = None,
    test_labels: Any = None,
    **options: Any,
) -> Profile:
    """Profile `{layer name: array of n rows}`, given in depth order, from any framework.

    Labels may be classes, numbers to predict, 0/1 columns, or absent. Without `test`, a fifth of
    the rows is held out.
    """
    features = Features(train, train_labels, test, test_labels)
    return profile_of([features], {}, Options.of(probe_arrays, options))


def report(profiles: Iterable[Profile | Path | str], out: Path | str) -> None:
    """Set profiles, or the folders that they were saved to, side by side in `out/report.html`."""
    from layerscope.reports.page import write_report

    given = [profiles] if isinstance(profiles, Profile | Path | str) else list(profiles)
    if not given:
        raise LayerscopeError("There are no profiles to report on.")
    loaded = (each if isinstance(each, Profile) else Profile.load(each) for each in given)
    write_report(list(map(Run.of, loaded)), Path(out))


def compare(
    features_a: Compared,
    features_b: Compared,
    *,
    device: str = "auto",
) -> Similarity:
    """Return the linear CKA of each layer of one model (rows) with each of another (columns).

    Both must hold the same samples in the same order. Given the (features, labels) pairs that
    `extract` returns, the labels are checked for that. Given what `load_features` returns, its
    test rows are compared. `device` is as for `probe`.

    The result is a DataFrame that a notebook shows as a heat map, and that can `save` one.
    """
    (a, labels_a), (b, labels_b) = _with_labels(features_a), _with_labels(features_b)
    if labels_a is not None and labels_b is not None and not np.array_equal(labels_a, labels_b):
        raise LayerscopeError("The labels differ. Extract both from the same rows in one order.")
    matrix = on_device(device, _in_memory(a), partial(cka_matrix, a, b))
    return Similarity(matrix, index=list(a), columns=list(b))


def _with_labels(side: Compared) -> tuple[Layers, Any]:
    if isinstance(side, Features):
        return side.test, side.test_labels
    return side if isinstance(side, tuple) else (side, None)
