"""Results by fingerprint. A stage's DVC output holds the current ones, the store all the others."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from layerscope.files import atomic, read_json, remove, write_json
from layerscope.project.paths import INDEX, RESULTS, state

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Store:
    kept: Path
    output: Path

    @classmethod
    def of(cls, stage: str) -> Self:
        return cls(state() / "store" / stage, (RESULTS / stage).resolve())

    def find(self, fingerprint: str) -> Path | None:
        """What was pulled into the output counts, and comes first."""
        return next(filter(_is_whole, (self.output / fingerprint, self.kept / fingerprint)), None)

    def folder(self, fingerprint: str) -> Path:
        return self.find(fingerprint) or self.kept / fingerprint

    def work(self, fingerprint: str) -> Path:
        """For checkpoints. It outlives an interruption, and goes once there is a result."""
        return self.kept / "work" / fingerprint

    def make(self, fingerprint: str, write: Callable[[Path], None]) -> None:
        """Have `write` fill a folder, unless the result exists or another process makes it."""
        work = self.work(fingerprint)
        work.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(work.with_suffix(".lock")):
            if self.find(fingerprint):
                return
            result = work / "result"
            remove(result)
            result.mkdir(parents=True)
            write(result)
            sizes = {file.name: file.stat().st_size for file in sorted(result.iterdir())}
            write_json(result / MANIFEST, {"sizes": sizes})
            remove(self.kept / fingerprint)
            result.rename(self.kept / fingerprint)
            remove(work)

    def forget(self, fingerprint: str) -> None:
        for folder in (self.kept, self.output):
            remove(folder / fingerprint)

    def publish(self, fingerprints: Iterable[str], index: dict[str, Any]) -> None:
        """Leave exactly these results in the output, and lose none that was there."""
        wanted = set(fingerprints)
        self.output.mkdir(parents=True, exist_ok=True)
        for present in list(self.output.iterdir()):
            if present.name not in wanted:
                if _is_whole(present):
                    _copy_unless_whole(present, self.kept / present.name)
                remove(present)
        for fingerprint in wanted:
            _copy_unless_whole(self.kept / fingerprint, self.output / fingerprint)
        write_json(self.output / INDEX, index)


def _is_whole(folder: Path) -> bool:
    """An interrupted `dvc pull` or `dvc checkout` can leave part of a result."""
    try:
        sizes = read_json(folder / MANIFEST)["sizes"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, NotADirectoryError, JSONDecodeError):
        return False


def _copy_unless_whole(source: Path, target: Path) -> None:
    if not _is_whole(target):
        remove(target)
        with atomic(target) as partial:
            shutil.copytree(source, partial)
