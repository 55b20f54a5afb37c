"""Writing that never leaves half a result, and the format version of what is stored."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from layerscope.errors import LayerscopeError

FORMAT_VERSION = 1
# profile.json has a second format, which also describes its metrics.
PROFILE_FORMAT = NEWEST_FORMAT = 2
PARTIAL_SUFFIX = ".partial"
# The files in the folder of a stored result.
OUTCOME = "outcome.json"
PROVENANCE = "provenance.json"
FAILURE = "failure.json"
WEIGHTS = "weights.safetensors"
FEATURES = "features.npz"
UNTRAINED = "untrained.npz"


class NewerFormatError(LayerscopeError):
    """The file is not damaged, so it must not be replaced or passed over."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or a new folder, which becomes `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if partial.is_file():
            # Without this, a machine that loses power may keep the name and not the content.
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def printable(text: str) -> str:
    """A file name that is not UTF-8 reaches Python with letters that UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def as_json(content: dict[str, Any], version: int = FORMAT_VERSION) -> bytes:
    text = json.dumps({"format": version, **content}, indent=1, ensure_ascii=False, default=str)
    return f"{printable(text)}\n".encode()


def write_file(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_file(path, as_json(content))


def read_json(path: Path) -> dict[str, Any]:
    content = json.loads(path.read_bytes())
    check_format(content.pop("format"), path)
    return content


def read_if_whole(path: Path) -> dict[str, Any]:
    """For an index that its stage writes again: a missing or damaged one is empty."""
    try:
        return read_json(path)
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
        return {}


def check_format(version: int | str, path: Path) -> None:
    if int(version) > NEWEST_FORMAT:
        raise NewerFormatError(
            f"{path} has format {version}, and this layerscope reads up to {NEWEST_FORMAT}. "
            "Upgrade layerscope."
        )


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
