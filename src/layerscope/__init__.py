"""See what a deep network does to its data, layer by layer."""

import os
from typing import TYPE_CHECKING, Any

from layerscope.errors import LayerscopeError

if TYPE_CHECKING:
    from layerscope.api.arrays import compare, probe_arrays
    from layerscope.api.models import extract, probe
    from layerscope.api.profile import Profile
    from layerscope.project.trials import load_features, load_network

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

# MLflow reads these when it is imported, and the servers that we start inherit them.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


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
