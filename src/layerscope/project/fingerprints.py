"""Short hashes of parameters, code and files. Work is reused only where all three match."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import layerscope
from layerscope.files import read_json, write_json
from layerscope.project.paths import state

PACKAGE = Path(layerscope.__file__).parent

# The code that decides each kind of result, as sub-packages and modules of layerscope.
TRAINING_CODE = ("networks", "training", "splits")
FEATURE_CODE = ("capture", "pipeline/features")
MODEL_CODE = (*FEATURE_CODE, "api/models", "api/sources", "api/feeds", "datasets/sources")
PROBE_CODE = ("numerics", "probes", "splits", "results", "pipeline/probing")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def source_files(name: str) -> list[Path]:
    folder = PACKAGE / name
    if not folder.is_dir():
        return [folder.with_suffix(".py")]
    return sorted(p for p in folder.rglob("*") if p.suffix in (".py", ".html", ".css"))


def text_digest(paths: list[Path]) -> str:
    """Read as text, so that a checkout with Windows line ends has the same hash."""
    return digest([path.read_text(encoding="utf-8") for path in paths])


def code_digest(names: tuple[str, ...]) -> str:
    return text_digest([path for name in names for path in source_files(name)])


def content_digest(path: Path) -> str:
    """Hash a user's file or folder. It is read again only if a name, size or time has changed."""
    inside = (
        Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names
    )
    files = sorted(filter(Path.is_file, inside)) if path.is_dir() else [path]
    listing = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    known = state() / "hashes" / f"{digest(listing)}.json"
    if not known.exists():
        contents = [(file.relative_to(path).as_posix(), file_digest(file)) for file in files]
        write_json(known, {"digest": digest(contents)})
    return read_json(known)["digest"]
