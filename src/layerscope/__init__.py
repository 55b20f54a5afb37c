"""See what a deep network does to its data, layer by layer."""

from typing import TYPE_CHECKING, Any

from layerscope.errors import LayerscopeError

if TYPE_CHECKING:
    from layerscope.api.arrays import compare, probe_arrays
    from layerscope.api.models import extract, probe
    from layerscope.api.profile import Profile
    from layerscope.project.trials import load_features, load_network

__version__ = "0.2.0"
__all__ = [
    "LayerscopeError",
    "Profile",
    "compare",
    "extract",
    "load_features",
    "load_network",
    "probe",
    "probe_arrays",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that a caller pays for torch only if it needs torch."""
    if name in ("compare", "probe_arrays"):
        from layerscope.api import arrays

        return getattr(arrays, name)
    if name in ("extract", "probe"):
        from layerscope.api import models

        return getattr(models, name)
    if name == "Profile":
        from layerscope.api import profile

        return profile.Profile
    if name in ("load_features", "load_network"):
        from layerscope.project import trials

        return getattr(trials, name)
    raise AttributeError(f"module 'layerscope' has no attribute {name!r}")
