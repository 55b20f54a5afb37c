"""The probes' names. This is quick to import, for the command line and the parameters."""

import pkgutil
from collections.abc import Iterable

from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.probes import measures

PROBE_NAMES = tuple(sorted(module.name for module in pkgutil.iter_modules(measures.__path__)))
COSTLY_PROBES = ("kpca", "svm")
DEFAULT_PROBES = tuple(name for name in PROBE_NAMES if name not in COSTLY_PROBES)


def check_probe_names(names: Iterable[str] | None) -> list[str]:
    """Return the names without repeats. One string is split at commas; None is the default set."""
    if names is None:
        return list(DEFAULT_PROBES)
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
    chosen = list(dict.fromkeys(names))
    for name in chosen:
        if name not in PROBE_NAMES:
            raise LayerscopeError(f"Unknown probe {name!r}. {did_you_mean(str(name), PROBE_NAMES)}")
    if not chosen:
        raise LayerscopeError(f"No probe was chosen. Choose from: {', '.join(PROBE_NAMES)}.")
    return chosen
