"""The probes' targets on a GPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from layerscope.benchmarks.harness import Contender, Measurement, compare
from layerscope.feature_files import Features
from layerscope.numerics.backend import select_backend
from layerscope.numerics.neighbours import nearest
from layerscope.numerics.scaling import standardisation
from layerscope.profiling import probe_arrays

LAYERS = 13
NEIGHBOURS = 30
TORCH_BLOCK_ROWS = (2048, 8192)


def gpu_measurements(layer: Features, digits: Features) -> Iterator[Measurement]:
    """`layer` holds one layer, which is repeated to stand for a network of 13."""
    (train,), (test,) = layer.train.values(), layer.test.values()
    names = [f"layer{position}" for position in range(LAYERS)]
    network = layer._replace(train=dict.fromkeys(names, train), test=dict.fromkeys(names, test))
    probes = ["knn", "svm", "contraction", "boundary"]
    # CuPy compiles each kernel when it first meets it.
    probe_arrays(*layer, probes=probes, device="cuda", maps=False)
    yield from _within(10, f"GPU: Oyallon's four probes, {LAYERS} layers", network, probes)
    yield from _neighbours(train)
    probe_arrays(*digits, probes=["kpca"], device="cuda", maps=False)
    yield from _within(0.5, "GPU: kpca of one layer", digits, ["kpca"])


def _within(seconds: float, work: str, features: Features, probes: list[str]) -> list[Measurement]:
    """These targets are times, so the line to beat is an allowance and not a peer."""
    run = partial(probe_arrays, *features, probes=probes, device="cuda", maps=False)
    (ours,) = compare(work, run, [], np.equal)
    allowance = Measurement(work, "allowance for an H100", seconds, target=1)
    return [ours, replace(allowance, ratio=seconds / (ours.seconds or np.inf))]


def _neighbours(rows: np.ndarray) -> list[Measurement]:
    backend = select_backend("cuda")
    on_device = backend.asarray(rows)
    scaling = standardisation(backend, on_device)
    standardised = scaling(on_device).astype("float32")

    def ours() -> np.ndarray:
        found = nearest(backend, on_device, None, NEIGHBOURS, scaling)
        return backend.to_host(found.distances[:, -1])

    def with_torch(block_rows: int) -> np.ndarray:
        import torch

        points: Any = torch.from_dlpack(standardised)
        farthest = [
            torch.cdist(block, points).topk(NEIGHBOURS + 1, largest=False).values[:, -1]
            for block in points.split(block_rows)
        ]
        return torch.cat(farthest).cpu().numpy()

    peers = [
        Contender("torch.cdist + topk", partial(with_torch, block_rows), "torch")
        for block_rows in TORCH_BLOCK_ROWS
    ]
    work = f"GPU: {NEIGHBOURS} neighbours of {len(rows):,} × {rows.shape[1]:,}"
    return compare(work, ours, peers, partial(np.allclose, rtol=1e-3), target=2)
