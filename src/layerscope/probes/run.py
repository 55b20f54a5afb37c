"""Running probes over the layers of one network."""

import time
from collections import Counter
from typing import Any

import numpy as np

from layerscope.console import progress
from layerscope.errors import LayerscopeError
from layerscope.evidence import Evidence
from layerscope.feature_files import Features
from layerscope.files import digest
from layerscope.metrics import Metric
from layerscope.numerics.backend import Backend, select_backend
from layerscope.options import Options
from layerscope.probes.base import Column, Kept, Measured, Note, Predicted, Probe, Scored, Value
from layerscope.probes.choosing import chosen_probes, in_shown_order
from layerscope.probes.maps import Maps
from layerscope.probes.measures.linear import Linear
from layerscope.probes.predictions import prediction_arrays
from layerscope.probes.study import SPLITS, Layer, ProbeInput
from layerscope.probes.tables import metrics_table, samples_table
from layerscope.probes.targets import TARGET_NAMES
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
            data = ProbeInput(features, backend, options, all(probe.streams for probe in probes))
            applicable = _applicable(probes, data, were_chosen=options.probes is not None)
            known |= _measure(data, {at: p for at, p in applicable.items() if at not in known})
        provenance = _provenance(backend)
    except MemoryError as error:
        raise LayerscopeError(
            f"The probes ran out of {backend.device} memory ({error}). Set max_rows."
        ) from error
    finally:
        backend.release_memory()

    found = [item for place in applicable for item in known[place]]
    values = [item for item in found if isinstance(item, Value)]
    undefined: dict[str, dict[str, str]] = {}
    for value in values:
        if value.reason:
            undefined.setdefault(data.names[value.position or 0], {})[value.metric] = value.reason
    shown = in_shown_order(list(applicable.values()))
    metrics = [
        metric for probe in shown for metric in _metrics(probe, data, known[probes.index(probe)])
    ]
    evidence, terms = _evidence(data, metrics, [item for item in found if isinstance(item, Scored)])
    arrays = {item.name: item.array for item in found if isinstance(item, Kept)} | terms
    predicted = [item for item in found if isinstance(item, Predicted)]
    leading = [p for p in predicted if evidence and evidence.metric.startswith(f"{p.probe}_")]
    return Profile(
        table=metrics_table(data.names, values),
        samples=samples_table(data, [item for item in found if isinstance(item, Column)]),
        layers=data.names,
        widths=data.widths,
        classes=data.labels.names,
        train_rows=len(data.labels.train),
        test_rows=len(data.labels.test) if "test" in data.splits else 0,
        target=data.labels.kind,
        class_values=data.labels.given.tolist(),
        evidence=evidence,
        arrays=arrays | prediction_arrays(data, leading, "map/points" in arrays),
        metrics=metrics,
        undefined=undefined,
        notes=data.notes + [item.text for item in found if isinstance(item, Note)],
        provenance={**provenance, "seconds": time.perf_counter() - started},
    )


def _one_per_name(probe: Probe) -> list[Metric]:
    return list({metric.name: metric for metric in probe.metrics}.values())


def _check_distinct(names: list[str]) -> None:
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        raise LayerscopeError(f"Two probes give the metric {shared[0]}. Make a profile with each.")


def _applicable(probes: list[Probe], data: ProbeInput, were_chosen: bool) -> dict[int, Probe]:
    kind = data.labels.kind
    fitting = {
        at: probe for at, probe in enumerate(probes) if not probe.needs or kind in probe.needs
    }
    others = ", ".join(type(probe).__name__ for at, probe in enumerate(probes) if at not in fitting)
    if others and were_chosen:
        sentence = f"These probes do not apply to {TARGET_NAMES[kind]}: {others}."
        if all(isinstance(probe, Maps) for probe in fitting.values()):
            raise LayerscopeError(sentence)
        data.notes.append(sentence)
    if data.control and not any(isinstance(probe, Linear) for probe in fitting.values()):
        raise LayerscopeError("`control` needs labels and the linear probe.")
    return fitting


def _metrics(probe: Probe, data: ProbeInput, found: list[Measured]) -> list[Metric]:
    """A probe that declares none has its single numbers shown under the names that it yields."""
    values = {item.metric: item for item in found if isinstance(item, Value)}
    if not probe.metrics:
        return [Metric(name) for name, value in values.items() if np.isnan(value.x).all()]
    return [metric for metric in probe.metrics_for(data) if metric.name in values or metric.derive]


def _evidence(
    data: ProbeInput, metrics: list[Metric], scores: list[Scored]
) -> tuple[Evidence | None, dict[str, np.ndarray]]:
    """The first score that is shown leads. Its terms are kept, to compare with other profiles."""
    for metric in metrics:
        if len(own := [score for score in scores if score.metric == metric.name]) == len(
            data.names
        ):
            terms, held_out = (
                np.array([score.terms for score in own]),
                [s.held_out for s in own if s.held_out is not None],
            )
            rows = [
                data.given_labels["test"],
                data.chosen["test"],
                data.fresh,
                data.groups.get("test", data.fresh),
            ]
            evidence = Evidence(
                metric.name,
                scores=[float(score.value) for score in own],
                chance=float(own[0].chance),
                rows=int(data.fresh.sum()),
                products=(terms @ terms.T).tolist(),
                held_out=list(map(float, held_out)) or None,
                rows_key=digest(
                    [np.unique(each, return_inverse=True)[1].tolist() for each in rows]
                ),
            )
            return evidence, {"terms": terms.astype(np.float32)}
    return None, {}


def _measure(data: ProbeInput, probes: dict[int, Probe]) -> Known:
    for probe in probes.values():
        probe.check(data)
    reads = {place: probe.neighbours(data) for place, probe in probes.items()}
    wanted = {s: max((each.get(s, 0) for each in reads.values()), default=0) for s in SPLITS}
    found: Known = {place: [] for place in probes}
    memories: dict[int, dict[str, Any]] = {place: {} for place in probes}
    with progress("Probing", sum(data.widths) * len(probes)) as advance:
        for position, width in enumerate(data.widths):
            layer = Layer(data, position, wanted["train"], wanted["test"])
            for place, probe in probes.items():
                layer.memory = memories[place]
                found[place] += [_placed(item, probe, position) for item in probe.measure(layer)]
                advance(width)
    for place, counts in reads.items():
        for split in filter(counts.get, data.splits):
            indices, distances = getattr(layer, f"{split}_neighbours")
            for name, array in (("neighbour", indices), ("neighbour_distance", distances)):
                found[place].append(Column(split, name, data.backend.to_host(array[:, 0])))
    return found


def _placed(item: Any, probe: Probe, position: int) -> Measured:
    if not isinstance(item, Measured):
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
