"""From any PyTorch model and its data to features, or to a profile."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from torch import nn

from layerscope.api.feeds import Feed, class_names, feed, file_paths
from layerscope.api.profile import Profile
from layerscope.api.thumbnails import Picture, as_picture, thumbnails
from layerscope.capture.batches import Forward, split_labels
from layerscope.capture.dataflow import tensors_in
from layerscope.capture.extraction import Captured, LayerShape, Mask, capture
from layerscope.capture.pooling import Layout, Pool
from layerscope.capture.state import seeded, unwrap
from layerscope.capture.untrained import untrained_copy
from layerscope.console import say
from layerscope.datasets.folders import EXTENSIONS, read_image
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.feature_files import Features
from layerscope.numerics.backend import select_backend
from layerscope.probes.names import check_probe_names
from layerscope.probes.rows import check_size
from layerscope.probes.run import run_probes
from layerscope.reports.findings import hardest_samples
from layerscope.results import ProbeResults
from layerscope.runs import Run

BATCH_SIZE = 64


class CaptureOptions(TypedDict, total=False):
    """The options of `extract` and `probe` that most models do not need."""

    layout: Layout
    skip_tokens: int
    mask: Mask | None
    output: str | int | None
    memory_budget: float | None


def extract(
    model: nn.Module,
    data: Any,
    *,
    layers: Sequence[str] | None = None,
    pool: Pool = "mean",
    forward: Forward | None = None,
    device: str = "auto",
    seed: int = 0,
    batch_size: int = BATCH_SIZE,
    verbose: bool = True,
    **options: Unpack[CaptureOptions],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return `{layer: array of n rows}` in depth order, and the labels from the same pass.

    data: a Dataset or DataLoader of (input, label) or of dicts, a pair (inputs, labels),
        or any iterable of batches. Rows come in the data set's order, shuffled loader or not.
    layers: module names or globs, such as "blocks.*"; without it, the model's blocks.
    pool: "mean" over positions, "flatten", "cls" (the first token), or a function of the output.
    forward: `forward(model, inputs)` runs the model, if `model(inputs)` does not.
    batch_size: for data that does not come in batches.
    verbose: list each layer's shape before and after pooling.
    layout: what the axes are, such as "BHWC" or {"stem": "BCT"}, where the model does not show it.
    skip_tokens: how many leading tokens (class and registers) to leave out.
    mask: `mask(inputs)` is True for real tokens; without it, the input `attention_mask`.
    output: the key or position to take where a layer returns a dict or a tuple.
    memory_budget: bytes of features to hold in memory; more go to temporary files.
    """
    _check_options(options)
    with seeded(seed):
        captured = capture(
            model,
            feed(data, batch_size).batches,
            layers=layers,
            pool=pool,
            forward=forward,
            device=device,
            on_first_batch=show_shapes if verbose else None,
            **options,
        )
    return captured.features, captured.labels


def probe(
    model: nn.Module,
    train: Any,
    test: Any,
    *,
    layers: Sequence[str] | None = None,
    pool: Pool = "mean",
    forward: Forward | None = None,
    probes: Sequence[str] | None = None,
    baseline: bool = False,
    device: str = "auto",
    seed: int = 0,
    max_rows: int | None = None,
    name: str | None = None,
    batch_size: int = BATCH_SIZE,
    verbose: bool = True,
    **options: Unpack[CaptureOptions],
) -> Profile:
    """Profile a model's layers. It takes the options of `extract` and of `probe_arrays`.

    baseline: also probe the same model with untrained weights.
    """
    _check_options(options)
    probes = check_probe_names(probes)
    backend = select_backend(device)
    feeds = {
        "train": feed(train, batch_size, max_rows, seed),
        "test": feed(test, batch_size, max_rows, seed),
    }
    if baseline and any(isinstance(data.batches, Iterator) for data in feeds.values()):
        raise LayerscopeError("The baseline reads the data again, which a generator cannot do.")
    run_capture = partial(
        capture, pool=pool, forward=forward, device=device, keep_on_gpu=backend.on_gpu, **options
    )

    def check_shapes(shapes: dict[str, LayerShape]) -> None:
        if verbose:
            show_shapes(shapes)
        if feeds["train"].rows is not None:
            rows = min(len(feeds["train"].rows), max_rows or len(feeds["train"].rows))
            for layer, shape in shapes.items():
                check_size(backend, rows, shape.width, f"Layer {layer!r}")

    def measure(network: nn.Module, **choice: Any) -> ProbeResults:
        first = run_capture(network, feeds["train"].batches, **choice)
        second = run_capture(network, feeds["test"].batches, layers=list(first.features))
        features = _labelled(feeds, first, second)
        results = run_probes(features, probes=probes, device=device, seed=seed, max_rows=max_rows)
        _trace_samples(results, feeds, seed)
        return results

    kind = type(unwrap(model)).__name__
    params = {"model": kind, "pool": pool if isinstance(pool, str) else "custom", "seed": seed}
    run = Run(name or kind, "model", params=params | ({"max_rows": max_rows} if max_rows else {}))
    # Random transforms then repeat, and a training loop around this call keeps its own draws.
    with seeded(seed):
        run.results = measure(model, layers=layers, on_first_batch=check_shapes)
        picture = partial(_picture, feeds, _paths(feeds))
        run.thumbnails = thumbnails(hardest_samples(run.results), picture)
    if baseline:
        with seeded(seed):
            run.baseline = measure(untrained_copy(model, seed), layers=run.results.layers)
    return Profile(run)


def _check_options(options: CaptureOptions) -> None:
    known = [*CaptureOptions.__annotations__, *(probe.__kwdefaults__ or {})]
    for name in options.keys() - CaptureOptions.__annotations__.keys():
        hint = "It belongs to `probe`." if name in known else did_you_mean(name, known)
        raise LayerscopeError(f"Unknown option {name!r}. {hint}")


def show_shapes(shapes: dict[str, LayerShape]) -> None:
    indent = max(map(len, shapes))
    say("Layers, before and after pooling:")
    for layer, shape in shapes.items():
        say(f"  {layer:<{indent}}  {shape}")


def _labelled(feeds: dict[str, Feed], train: Captured, test: Captured) -> Features:
    if train.labels is None or test.labels is None:
        raise LayerscopeError(
            "The data has no labels. Yield (input, label), or dicts with the key 'label'."
        )
    # By name: two ImageFolders number their classes differently if one lacks a class.
    train_names = class_names(feeds["train"], train.labels)
    test_names = class_names(feeds["test"], test.labels)
    if train_names is None or test_names is None:
        return Features(train.features, train.labels, test.features, test.labels)
    return Features(train.features, train_names, test.features, test_names)


def _paths(feeds: dict[str, Feed]) -> dict[str, np.ndarray | None]:
    return {split: file_paths(data) for split, data in feeds.items()}


def _trace_samples(results: ProbeResults, feeds: dict[str, Feed], seed: int) -> None:
    """Turn positions among the captured rows into the user's indices and file paths."""
    for split, data in feeds.items():
        if data.rows is None:
            results.notes.append(f"The {split} data is a stream: `index` counts rows as they came.")
            continue
        if len(data.rows) < data.available:
            results.notes.append(
                f"A stratified sample of {len(data.rows):,} of the {data.available:,} {split} "
                f"rows was probed (seed {seed})."
            )
        results.trace_samples(split, data.rows, file_paths(data))


def _picture(
    feeds: dict[str, Feed], paths: dict[str, np.ndarray | None], split: str, index: int
) -> Picture:
    dataset, files = feeds[split].dataset, paths[split]
    if files is not None and Path(files[index]).suffix.lower() in EXTENSIONS:
        return read_image(Path(files[index]))
    if dataset is None:
        return None
    inputs = split_labels(dataset[index], has_forward=True)[0]
    if isinstance(inputs, np.ndarray):
        return as_picture(inputs)
    pictures = (as_picture(item.detach().float().cpu().numpy()) for item in tensors_in(inputs))
    return next(filter(None, pictures), None)
