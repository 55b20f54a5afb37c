"""Running probes over the layers of one network."""

import time
from collections import Counter
from typing import Any

import numpy as np

from layerscope.console import progress
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.metrics import Metric
from layerscope.numerics.backend import Backend, select_backend
from layerscope.options import Options
from layerscope.probes.base import Column, Measured, Note, Probe, Value
from layerscope.probes.choosing import chosen_probes, in_shown_order
from layerscope.probes.study import SPLITS, Layer, ProbeInput
from layerscope.probes.tables import metrics_table, samples_table
from layerscope.profile import Profile

# What each probe yielded, by its place in the `probes` option.
Known = dict[int, list[Measured]]


def run_probes(features: Features, options: Options, known: Known | None = None) -> Profile:
    """Probes that `known` lists are not run again, and the others are added to it."""
    started, known = time.perf_counter(), {} if known is None else known
    probes, backend = chosen_probes(options), select_backend(options.device)
    _check_distinct([metric.name for probe in probes for metric in _one_per_name(probe)])
    try:
        with backend.one_blas_thread():
            data = ProbeInput(features, backend, options.seed, options.max_rows)
            known |= _measure(
                data, {at: probe for at, probe in enumerate(probes) if at not in known}
            )
        provenance = _provenance(backend)
    except MemoryError as error:
        raise LayerscopeError(
            f"The probes ran out of {backend.device} memory ({error}). Set max_rows."
        ) from error
    finally:
        backend.release_memory()

    found = [item for place in range(len(probes)) for item in known[place]]
    values = [item for item in found if isinstance(item, Value)]
    undefined: dict[str, dict[str, str]] = {}
    for value in values:
        if value.reason:
            undefined.setdefault(data.names[value.position or 0], {})[value.metric] = value.reason
    return Profile(
        table=metrics_table(data.names, values),
        samples=samples_table(data, [item for item in found if isinstance(item, Column)]),
        layers=data.names,
        widths=data.widths,
        classes=data.labels.classes,
        train_rows=len(data.labels.train),
        test_rows=len(data.labels.test),
        metrics=[m for p in in_shown_order(probes) for m in _metrics(p, known[probes.index(p)])],
        undefined=undefined,
        notes=data.notes + [item.text for item in found if isinstance(item, Note)],
        provenance={**provenance, "seconds": time.perf_counter() - started},
    )


def _one_per_name(probe: Probe) -> list[Metric]:
    return list({metric.name: metric for metric in probe.metrics}.values())


def _check_distinct(names: list[str]) -> None:
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        raise LayerscopeError(f"Two probes give the metric {shared[0]}. Make a profile with each.")


def _metrics(probe: Probe, found: list[Measured]) -> list[Metric]:
    """A probe that declares none has its single numbers shown under the names that it yields."""
    values = (item for item in found if isinstance(item, Value))
    yielded = dict.fromkeys(value.metric for value in values if np.isnan(value.x).all())
    return list(probe.metrics or map(Metric, yielded))


def _measure(data: ProbeInput, probes: dict[int, Probe]) -> Known:
    for probe in probes.values():
        probe.check(data)
    wanted = {
        s: max((getattr(p, f"{s}_neighbours") for p in probes.values()), default=0) for s in SPLITS
    }
    found: Known = {place: [] for place in probes}
    memories: dict[int, dict[str, Any]] = {place: {} for place in probes}
    with progress("Probing", sum(data.widths) * len(probes)) as advance:
        for position, width in enumerate(data.widths):
            layer = Layer(data, position, wanted["train"], wanted["test"])
            for place, probe in probes.items():
                layer.memory = memories[place]
                found[place] += [_placed(item, probe, position) for item in probe.measure(layer)]
                advance(width)
    for place, probe in probes.items():
        for split in (split for split in SPLITS if getattr(probe, f"{split}_neighbours")):
            indices, distances = getattr(layer, f"{split}_neighbours")
            for name, array in (("neighbour", indices), ("neighbour_distance", distances)):
                found[place].append(Column(split, name, data.backend.to_host(array[:, 0])))
    return found


def _placed(item: Any, probe: Probe, position: int) -> Measured:
    if not isinstance(item, Value | Column | Note):
        raise LayerscopeError(f"{type(probe).__name__} should yield Value(...), not {item!r}.")
    is_here = isinstance(item, Value) and item.position is None
    return item._replace(position=position) if is_here else item  # type: ignore[call-arg]


def _provenance(backend: Backend) -> dict[str, object]:
    return {
        "device": backend.device,
        "backend": "cupy" if backend.on_gpu else "numpy",
        "threads": backend.threads,
        "peak_gpu_memory_bytes": backend.held_gpu_bytes(),
    }
