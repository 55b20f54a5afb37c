"""From a model and its feeds to features, or to a profile. Every interface comes through here."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from layerscope.capture.extraction import Captured, Shapes, capture
from layerscope.capture.feeds import Feed
from layerscope.capture.state import seeded, unwrap
from layerscope.capture.untrained import untrained_copy
from layerscope.console import say
from layerscope.datasets.token_origins import following_tokens
from layerscope.devices import on_card_of
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.numerics.backend import on_device, select_backend
from layerscope.options import Options
from layerscope.probes.choosing import chosen_probes
from layerscope.probes.rows import check_size
from layerscope.profile import Profile
from layerscope.profiling import profile_of


def profile_model(model: nn.Module, feeds: Mapping[str, Feed], options: Options) -> Profile:
    # A mistyped probe must not wait for the features.
    chosen_probes(options)
    kind = type(unwrap(model)).__name__
    with on_card_of(unwrap(model), options.device):
        features = features_of(model, feeds, options, select_backend(options.device).on_gpu)
        origins = {split: data.origin(split, options.seed) for split, data in feeds.items()}
        features = following_tokens(features, origins)
        profile = profile_of(features, origins, replace(options, name=options.name or kind))
    profile.params = {"model": kind, "pool": "mean"} | profile.params
    return profile


def features_of(
    model: nn.Module, feeds: Mapping[str, Feed], options: Options, keep_on_gpu: bool = False
) -> Iterator[Features]:
    """Yield the model's features and then, with `baseline`, those of its untrained copy."""
    if options.baseline and any(isinstance(data.batches, Iterator) for data in feeds.values()):
        raise LayerscopeError("The baseline reads the data again, which a generator cannot do.")
    # Before the long work, since a model may have no untrained form.
    untrained = untrained_copy(model, options.seed) if options.baseline else None
    layers: list[str] = []

    def check_shapes(shapes: Shapes) -> None:
        show_shapes(options, shapes)
        layers.extend(shapes)
        if (rows := feeds["train"].rows) is not None:
            count = min(len(rows), options.max_rows or len(rows))
            widest = max(shapes, key=lambda layer: shapes[layer].width)
            size = count, shapes[widest].width, f"Layer {widest!r}"
            on_device(options.device, (), lambda name: check_size(select_backend(name), *size))

    def all_splits(network: nn.Module) -> Features:
        same = replace(options, layers=layers or options.layers)
        # Random transforms then repeat, also for the baseline. The card comes first, since only
        # a GPU that has been started is seeded.
        with on_card_of(unwrap(model), options.device), seeded(options.seed):
            first = None if layers else check_shapes
            captured = capture(network, list(feeds.values()), same, keep_on_gpu, first)
        return _as_features(dict(zip(feeds, captured, strict=True)), feeds, options)

    yield all_splits(model)
    if untrained is not None:
        yield all_splits(untrained)


def _as_features(
    captured: dict[str, Captured], feeds: Mapping[str, Feed], options: Options
) -> Features:
    labels = {split: feeds[split].named(each.labels) for split, each in captured.items()}
    if options.task != "regression" and options.pool != "tokens":
        # By name: two ImageFolders number their classes differently if one lacks a class.
        names = {split: feeds[split].class_names(own) for split, own in labels.items()}
        labels = labels if any(each is None for each in names.values()) else names
    features = Features(*(part for s in captured for part in (captured[s].features, labels[s])))
    features.facts = {
        f"{split}_{fact}": values
        for split, each in captured.items()
        for fact, values in _facts(split, each, feeds[split]).items()
        if values is not None
    }
    notes = (note for split in feeds for note in (*captured[split].notes, *feeds[split].notes()))
    features.notes = list(dict.fromkeys(notes))
    features.label_columns = feeds["train"].label_columns
    return features


def _facts(split: str, captured: Captured, feed: Feed) -> dict[str, Any]:
    about, groups = captured.about, feed.groups
    if about.places is None:
        return {"groups": groups}
    if groups is not None and len(groups) <= about.rows.max():
        raise LayerscopeError(f"`groups` has too few ids for the {split} sequences.")
    # Unless the user has larger groups, each sequence is one. No two splits share a number.
    own = 2 * about.rows + (split == "test")
    return {
        "groups": own if groups is None else groups[about.rows],
        "words": None if about.words is None else about.words.astype(str),
        "sequences": about.rows,
        "places": about.places,
    }


def show_shapes(options: Options, shapes: Shapes) -> None:
    if options.verbose:
        indent = max(map(len, shapes))
        say("Layers, before and after pooling:")
        for layer, shape in shapes.items():
            say(f"  {layer:<{indent}}  {shape}")
