"""From the `probes` option to the probes themselves."""

from typing import Any

from layerscope import probes
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.importing import import_callable
from layerscope.metrics import Metric
from layerscope.options import Options
from layerscope.probes.base import Probe
from layerscope.probes.maps import Maps

# Metrics are shown in this order, and findings rest on the first classifier that ran.
BUILT_IN: dict[str, type[Probe]] = {
    "linear": probes.Linear,
    "svm": probes.Svm,
    "cosine_knn": probes.CosineKnn,
    "knn": probes.Knn,
    "kpca": probes.Kpca,
    "boundary": probes.Boundary,
    "contraction": probes.Contraction,
    "dimension": probes.Dimension,
    "collapse": probes.Collapse,
    "depth": probes.Depth,
    "cka": probes.Cka,
}
# What the names in `listed_probes` stand for.
NAMED = BUILT_IN | {"maps": Maps}
DEFAULT_PROBES = tuple(name for name in BUILT_IN if name not in ("svm", "kpca"))


def probe_list(given: Any) -> list[Any]:
    """Return names, `module:Class` texts and instances. Text is split at commas."""
    if given is None:
        return list(DEFAULT_PROBES)
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",") if name.strip()]
    listed: list[Any] = []
    for item in [given] if isinstance(given, Probe | type) else given:
        if isinstance(item, str) and ":" not in item and item not in BUILT_IN:
            raise LayerscopeError(f"Unknown probe {item!r}. {did_you_mean(item, BUILT_IN)}")
        listed += [] if item in listed else [item]
    return listed


def listed_probes(options: Options) -> list[Any]:
    """Return all that these options run, in the order in which results are kept."""
    listed = probe_list(options.probes)
    return [*listed, "maps"] if listed and options.maps else listed


def chosen_probes(options: Options) -> list[Probe]:
    if not (chosen := [_instance(item, options) for item in listed_probes(options)]):
        raise LayerscopeError(f"No probe was chosen. Choose from: {', '.join(BUILT_IN)}.")
    return chosen


def _instance(item: Any, options: Options) -> Probe:
    if isinstance(item, str) and item in NAMED:
        return NAMED[item].configured(options)
    found = import_callable(item, "class") if isinstance(item, str) else item
    found = found() if isinstance(found, type) and issubclass(found, Probe) else found
    if not isinstance(found, Probe):
        raise LayerscopeError(f"{item!r} is not a subclass or instance of layerscope.probes.Probe.")
    return found


def in_shown_order(chosen: list[Probe]) -> list[Probe]:
    places = {kind: place for place, kind in enumerate(BUILT_IN.values())}
    return sorted(chosen, key=lambda probe: places.get(type(probe), len(places)))


def built_in_metrics(measured: set[str]) -> list[Metric]:
    """Return the metrics of the built-in probes that gave any of these."""
    ran = (
        kind for kind in BUILT_IN.values() if measured & {metric.name for metric in kind.metrics}
    )
    return [m for kind in ran for m in kind.metrics if m.name in measured or m.derive]
