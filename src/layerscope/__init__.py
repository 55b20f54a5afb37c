"""See what a deep network does to its data, layer by layer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from layerscope.errors import LayerscopeError

if TYPE_CHECKING:
    from layerscope.activations import PartialReLU
    from layerscope.capture.models import extract, probe
    from layerscope.monitor import Monitor
    from layerscope.pipeline.trials import load_features, load_network
    from layerscope.profile import Profile
    from layerscope.profiling import compare, probe_arrays, report

__version__ = "0.2.0"
__all__ = [
    "LayerscopeError",
    "Monitor",
    "PartialReLU",
    "Profile",
    "compare",
    "extract",
    "load_features",
    "load_network",
    "probe",
    "probe_arrays",
    "report",
]

_HOMES = {
    **dict.fromkeys(["extract", "probe"], "capture.models"),
    **dict.fromkeys(["load_features", "load_network"], "pipeline.trials"),
    **dict.fromkeys(["compare", "probe_arrays", "report"], "profiling"),
    "Monitor": "monitor",
    "PartialReLU": "activations",
    "Profile": "profile",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a caller pays for torch only if it needs torch."""
    if name == "probes":
        return import_module("layerscope.probes")
    if name not in _HOMES:
        raise AttributeError(f"module 'layerscope' has no attribute {name!r}")
    return getattr(import_module(f"layerscope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
