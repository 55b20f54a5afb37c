"""A result's manifest lists its files with their hashes, so that damage never passes unseen."""

import hashlib
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from layerscope.errors import LayerscopeError
from layerscope.files import FEATURES, OUTCOME, WEIGHTS, file_digest, read_json, write_json
from layerscope.pipeline.fingerprints import remembered

MANIFEST = "manifest.json"
BYTES_WORTH_REMEMBERING = 2**22


def md5(path: Path) -> str | None:
    """DVC's cache names its files by this hash, so a good copy can be looked up there."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def known_md5(path: Path, afresh: bool = False) -> str | None:
    """Like `md5`, but a large file is read again only if it has been touched."""
    if path.is_file() and path.stat().st_size >= BYTES_WORTH_REMEMBERING:
        return remembered("md5", [path], lambda: md5(path), afresh)
    return md5(path)


def write_manifest(folder: Path, names: list[str]) -> None:
    sizes = {name: (folder / name).stat().st_size for name in names}
    write_json(folder / MANIFEST, {"sizes": sizes, "md5": {n: md5(folder / n) for n in names}})


def read_manifest(folder: Path, upgrade: bool = True) -> dict[str, Any]:
    """Return each file's hash, or nothing if the folder cannot be trusted as a result."""
    try:
        manifest = read_json(folder / MANIFEST)
        if "md5" in manifest or not _passes_for_whole(folder, manifest["sizes"]):
            return manifest["md5"]
        if upgrade:
            write_manifest(folder, list(manifest["sizes"]))
        return {name: md5(folder / name) for name in manifest["sizes"]}
    except LayerscopeError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, zipfile.BadZipFile):
        return {}


def _passes_for_whole(folder: Path, sizes: dict[str, int]) -> bool:
    """Release 0.1 listed only sizes, but the weights' hash and an .npz's checksums are there."""
    if any((folder / name).stat().st_size != size for name, size in sizes.items()):
        return False
    if WEIGHTS in sizes:
        return read_json(folder / OUTCOME)["weights"] == file_digest(folder / WEIGHTS)
    if FEATURES in sizes:
        with zipfile.ZipFile(folder / FEATURES) as archive:
            return archive.testzip() is None
    return True


def is_whole(folder: Path, afresh: bool = False) -> bool:
    hashes = read_manifest(folder)
    return bool(hashes) and all(known_md5(folder / name, afresh) == hashes[name] for name in hashes)


def remove_result(folder: Path) -> None:
    """Delete the files that the manifest lists. Any others are the user's, and stay."""
    names: list[str] = []
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        names = [*read_json(folder / MANIFEST)["sizes"], MANIFEST]
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents:
            with suppress(OSError):
                (folder / parent).rmdir()
