"""Importing what the user names as `module:name` or `file.py:name`."""

import importlib
import sys
from pathlib import Path
from typing import Any

from layerscope.errors import LayerscopeError, did_you_mean


def import_callable(spec: str, kind: str) -> Any:
    """`kind` is what messages call it, such as "function"."""
    place, _, name = spec.rpartition(":")
    file = Path(place)
    folder, module_name = (file.parent, file.stem) if file.suffix == ".py" else (Path(), place)
    # It stays on the path, since the user's code may import its neighbours when it runs.
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise LayerscopeError(f"Could not import {place!r} for {spec}: {error}.") from error
    if file.suffix == ".py" and Path(module.__file__ or "").resolve() != file.resolve():
        raise LayerscopeError(f"{file} is missing, or has the name of another module. Rename it.")
    if not callable(found := getattr(module, name, None)):
        public = [item for item in vars(module) if not item.startswith("_")]
        raise LayerscopeError(f"{place} has no {kind} {name!r}. {did_you_mean(name, public)}")
    return found
