"""Short hashes of settings, versions and files. Work is reused only where all three match."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from layerscope.datasets.folders import is_hidden
from layerscope.files import digest, file_digest, read_json, write_json
from layerscope.pipeline.paths import state

# Stored results are keyed by these while their versions are all 1, so they must never change.
FIRST_VERSIONS = {
    "training": "97db5a9e141ccd84",
    "features": "0671dae6251ed747",
    "probes": "7115669bb9569c5a",
}


def version_key(kind: str, versions: Mapping[str, Any]) -> str:
    """Return what stands for our own code in a fingerprint."""
    raised = {name: version for name, version in versions.items() if version != 1}
    return digest(raised) if raised else FIRST_VERSIONS[kind]


def content_digest(path: Path) -> str:
    """Hash a user's file, or the names and contents of the files in a folder."""
    files = sorted(_visible_files(path)) if path.is_dir() else [path]

    def compute() -> str:
        return digest([(file.relative_to(path).as_posix(), file_digest(file)) for file in files])

    return remembered("content", files, compute)


def _visible_files(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    # A link can lead back to a folder that holds it.
    if (real := folder.resolve()) in above:
        return []
    files: list[Path] = []
    for entry in os.scandir(folder):
        if not is_hidden(entry.name):
            files += _visible_files(Path(entry), above | {real}) if entry.is_dir() else []
            files += [Path(entry)] if entry.is_file() else []
    return files


def remembered(
    kind: str, files: list[Path], compute: Callable[[], Any], afresh: bool = False
) -> Any:
    """Return what `compute` gave for these files, unless one has been touched since."""
    listing = [
        (str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        for file in files
    ]
    known = state() / "hashes" / f"{digest(kind, listing)}.json"
    if afresh or not known.exists():
        write_json(known, {"digest": compute()})
    return read_json(known)["digest"]
