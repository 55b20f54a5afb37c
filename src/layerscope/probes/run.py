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
from layerscope.probes.base import CORE_SPEED, Measurement, Probe, Size, Value
from layerscope.probes.names import check_probe_names
from layerscope.probes.study import SPLITS, Layer, Study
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
    known: dict[str, Measurement] | None = None,
) -> ProbeResults:
    """Check the input, then probe one layer at a time. `max_rows` applies to each split.

    Probes that `known` has a measurement of are not run again, and the others are added to it.
    """
    known = {} if known is None else known
    names = check_probe_names(probes)
    started = time.perf_counter()
    missing = [name for name in names if name not in known]
    if svm_c != "auto" and not (isinstance(svm_c, Real) and 0 < float(svm_c) < math.inf):
        raise LayerscopeError(f"svm_c must be a positive number or 'auto', not {svm_c!r}.")
    backend = select_backend(device)
    backend.release_memory()
    try:
        with backend.one_blas_thread():
            study = Study(features, backend, seed, max_rows, svm_c)
            if missing:
                started_probes = [kind(study) for kind in probe_classes(missing)]
                known.update(zip(missing, _measure(study, started_probes), strict=True))
        provenance = _provenance(backend)
    except MemoryError as error:
        raise LayerscopeError(
            f"The probes ran out of {backend.device} memory ({error}). Set max_rows."
        ) from error
    finally:
        backend.release_memory()

    values: dict[str, list[Value]] = {name: [] for name in study.names}
    sample_columns: dict[tuple[str, str], np.ndarray] = {}
    for name in names:
        for position, value in known[name].values:
            values[study.names[position]].append(value)
        sample_columns |= known[name].columns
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
        notes=study.notes + [note for name in names for note in known[name].notes],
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
    kinds = probe_classes(probes)
    sizes = [Size(train_rows, test_rows, width, n_classes, len(widths)) for width in widths]
    return sum(sum(_costs(kinds, size)) for size in sizes) / (CORE_SPEED * thread_limit())


def probe_classes(names: Iterable[str] | None) -> list[type[Probe]]:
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


def _measure(study: Study, probes: list[Probe]) -> list[Measurement]:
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
    measurements = [Measurement(notes=probe.notes) for probe in probes]
    with progress("Probing", total) as advance:
        for position in range(len(study.names)):
            layer = Layer(study, position, train_k, test_k)
            for probe, measured, cost in zip(probes, measurements, costs[position], strict=True):
                measured.values += [(position, value) for value in probe.measure(layer)]
                advance(cost)

    for probe, measured in zip(probes, measurements, strict=True):
        measured.values += probe.finish()
        measured.columns = probe.sample_columns()
        for split in SPLITS:
            if getattr(probe, f"{split}_neighbours"):
                found = getattr(layer, f"{split}_neighbours")
                measured.columns[split, "neighbour"] = backend.to_host(found.indices[:, 0])
                measured.columns[split, "neighbour_distance"] = backend.to_host(
                    found.distances[:, 0]
                )
    return measurements


def _provenance(backend: Backend) -> dict[str, object]:
    return {
        "device": backend.device,
        "backend": "cupy" if backend.on_gpu else "numpy",
        "threads": backend.threads,
        "peak_gpu_memory_bytes": backend.held_gpu_bytes(),
    }
