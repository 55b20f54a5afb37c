"""Run probes over the layers of one network."""

import importlib
import math
import time
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

from layerscope.console import duration, progress, say
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.numerics.backend import Backend, select_backend, thread_limit
from layerscope.probes.base import CORE_SPEED, Probe, Size, Value
from layerscope.probes.names import check_probe_names
from layerscope.probes.study import Layer, Study
from layerscope.probes.tables import metrics_table, samples_table
from layerscope.results import ProbeResults

ANNOUNCE_FROM_SECONDS = 10


def run_probes(
    features: Features,
    *,
    probes: Iterable[str] | None = None,
    device: str = "auto",
    seed: int = 0,
    max_rows: int | None = None,
    svm_c: float | str = 1.0,
) -> ProbeResults:
    """Check the input, then probe one layer at a time. `max_rows` applies to each split."""
    started = time.perf_counter()
    kinds = _probe_classes(probes)
    if svm_c != "auto" and not (isinstance(svm_c, Real) and 0 < float(svm_c) < math.inf):
        raise LayerscopeError(f"svm_c must be a positive number or 'auto', not {svm_c!r}.")
    backend = select_backend(device)
    backend.release_memory()
    try:
        with backend.one_blas_thread():
            study = Study(features, backend, seed, max_rows, svm_c)
            values, sample_columns = _measure(study, [kind(study) for kind in kinds])
        provenance = _provenance(backend)
    except MemoryError as error:
        raise LayerscopeError(
            f"The probes ran out of {backend.device} memory ({error}). Set max_rows."
        ) from error
    finally:
        backend.release_memory()

    reasons = {
        name: {value.metric: value.reason for value in found if value.reason}
        for name, found in values.items()
    }
    return ProbeResults(
        table=metrics_table(values),
        samples=samples_table(study, sample_columns),
        layers=study.names,
        widths=study.widths,
        classes=study.labels.classes,
        train_rows=len(study.labels.train),
        test_rows=len(study.labels.test),
        undefined={name: found for name, found in reasons.items() if found},
        notes=study.notes,
        provenance={**provenance, "seconds": time.perf_counter() - started},
    )


def estimate_seconds(
    train_rows: int,
    test_rows: int,
    widths: Sequence[int],
    n_classes: int,
    probes: Iterable[str] | None = None,
) -> float:
    """Return a rough time on this machine's CPU cores. It can be off by a factor of three."""
    kinds = _probe_classes(probes)
    sizes = [Size(train_rows, test_rows, width, n_classes, len(widths)) for width in widths]
    return sum(sum(_costs(kinds, size)) for size in sizes) / (CORE_SPEED * thread_limit())


def _probe_classes(names: Iterable[str] | None) -> list[type[Probe]]:
    return [
        importlib.import_module(f"layerscope.probes.measures.{name}").PROBE
        for name in check_probe_names(names)
    ]


def _costs(kinds: list[type[Probe]], size: Size) -> list[float]:
    """Return each probe's cost on a layer. A search is charged to the first that needs it."""
    costs = [kind.cost(size) + 1e7 for kind in kinds]
    for need, queries in (("train_neighbours", size.train / 2), ("test_neighbours", size.test)):
        if users := [place for place, kind in enumerate(kinds) if getattr(kind, need)]:
            costs[users[0]] += queries * size.train * (size.width + 20)
    return costs


def _measure(
    study: Study, probes: list[Probe]
) -> tuple[dict[str, list[Value]], dict[tuple[str, str], np.ndarray]]:
    backend, labels = study.backend, study.labels
    counts = len(labels.train), len(labels.test)
    kinds = [type(probe) for probe in probes]
    costs = [
        _costs(kinds, Size(*counts, width, len(labels.classes), len(study.widths)))
        for width in study.widths
    ]
    total = sum(map(sum, costs))
    seconds = total / (CORE_SPEED * backend.threads)
    if seconds >= ANNOUNCE_FROM_SECONDS and not backend.on_gpu:
        say(
            f"Probing {len(study.names)} layer(s) of {counts[0]:,} + {counts[1]:,} rows will take "
            f"roughly {duration(seconds)}. Fewer probes, or max_rows, shorten it."
        )

    train_k = max(probe.train_neighbours for probe in probes)
    test_k = max(probe.test_neighbours for probe in probes)
    values: dict[str, list[Value]] = {name: [] for name in study.names}
    with progress("Probing", total) as advance:
        for position, name in enumerate(study.names):
            layer = Layer(study, position, train_k, test_k)
            for probe, cost in zip(probes, costs[position], strict=True):
                values[name] += probe.measure(layer)
                advance(cost)

    columns = {}
    for split, searched in (("train", train_k), ("test", test_k)):
        if searched:
            found = layer.train_neighbours if split == "train" else layer.test_neighbours
            columns[split, "neighbour"] = backend.to_host(found.indices[:, 0])
            columns[split, "neighbour_distance"] = backend.to_host(found.distances[:, 0])
    for probe in probes:
        for position, value in probe.finish():
            values[study.names[position]].append(value)
        columns |= probe.sample_columns()
    return values, columns


def _provenance(backend: Backend) -> dict[str, object]:
    return {
        "device": backend.device,
        "backend": "cupy" if backend.on_gpu else "numpy",
        "threads": backend.threads,
        "peak_gpu_memory_bytes": backend.held_gpu_bytes(),
    }
