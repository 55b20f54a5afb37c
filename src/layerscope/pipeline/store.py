"""Results by fingerprint. This alone decides whether a piece of work is done again.

A stage's DVC output holds the current results, and `.layerscope/store` holds every result.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.files import FEATURES, PARTIAL_SUFFIX, UNTRAINED, atomic, remove, write_json
from layerscope.pipeline.manifests import (
    MANIFEST,
    is_whole,
    known_md5,
    md5,
    read_manifest,
    remove_result,
    write_manifest,
)
from layerscope.pipeline.paths import INDEX, RESULTS, STORE, root

# These are large and can be made again, so they move between the two places and are not copied.
HELD_ONCE = (FEATURES, UNTRAINED)


@dataclass(frozen=True)
class Store:
    kept: Path
    output: Path

    @classmethod
    def of(cls, stage: str) -> Self:
        return cls(root() / STORE / stage, (RESULTS / stage).resolve())

    def find(self, fingerprint: str, afresh: bool = False) -> Path | None:
        """Return a folder with the whole result, mended from good copies if it has to be."""
        folders = self.output / fingerprint, self.kept / fingerprint
        whole = next((folder for folder in folders if is_whole(folder, afresh)), None)
        return whole or next((folder for folder in folders if _mend(folder, folders)), None)

    def folder(self, fingerprint: str, afresh: bool = False) -> Path:
        """Pass `afresh` before deriving anything from it: a disk can damage a file unannounced."""
        if not (found := self.find(fingerprint, afresh)):
            raise LayerscopeError(
                f"{RESULTS / self.output.name / fingerprint} is damaged or missing. "
                "Run `dvc repro`, which makes it again."
            )
        return found

    def work(self, fingerprint: str) -> Path:
        """For checkpoints. It outlives an interruption, and goes once there is a result."""
        return self.kept / "work" / fingerprint

    def make(self, fingerprint: str, write: Callable[[Path], object], again: bool = False) -> Path:
        """Have `write` fill a folder, unless the result exists or another process makes it.

        With `again` it runs all the same, and what it writes, if anything, replaces the result.
        """
        work = self.work(fingerprint)
        work.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(work.with_suffix(".lock")):
            if (found := self.find(fingerprint)) and not again:
                return found
            result = work / "result"
            remove(result)
            result.mkdir(parents=True)
            write(result)
            files = sorted(filter(Path.is_file, result.rglob("*")))
            if found and not files:
                remove(work)
                return found
            write_manifest(result, [file.relative_to(result).as_posix() for file in files])
            self.forget(fingerprint)
            result.rename(self.kept / fingerprint)
            remove(work)
        return self.kept / fingerprint

    def forget(self, fingerprint: str) -> None:
        remove(self.kept / fingerprint)
        remove_result(self.output / fingerprint)

    def damaged(self) -> list[str]:
        return [name for name in self._published() if not is_whole(self.output / name)]

    def publish(self, fingerprints: Iterable[str], index: dict[str, Any]) -> None:
        """Leave exactly these results in the output, and lose none that was there."""
        wanted = set(fingerprints)
        for fingerprint in set(self._published()) - wanted:
            if is_whole(self.output / fingerprint):
                mirror(self.output / fingerprint, self.kept / fingerprint)
            remove_result(self.output / fingerprint)
        for fingerprint in wanted:
            mirror(self.folder(fingerprint), self.output / fingerprint)
            for name in HELD_ONCE:
                (self.kept / fingerprint / name).unlink(missing_ok=True)
        for interrupted in list(self.output.rglob(f".*{PARTIAL_SUFFIX}")):
            remove(interrupted)
        write_json(self.output / INDEX, index)

    def _published(self) -> list[str]:
        names = (path.name for path in self.output.glob("*"))
        return sorted(name for name in names if re.fullmatch("[0-9a-f]{16}", name))


def _copy(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def mirror(source: Path, target: Path) -> None:
    if source == target:
        return
    for name, expected in read_manifest(source).items():
        if known_md5(target / name) != expected:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            transfer: Callable[[Path, Path], Any] = shutil.move if name in HELD_ONCE else _copy
            transfer(source / name, target / name)
    _copy(source / MANIFEST, target / MANIFEST)


def _mend(folder: Path, copies: Iterable[Path]) -> bool:
    hashes = read_manifest(folder)
    for name, expected in hashes.items():
        if known_md5(folder / name) != expected:
            places = [*(copy / name for copy in copies), _dvc_cache() / expected[:2] / expected[2:]]
            if not (good := next((p for p in places if md5(p) == expected), None)):
                return False
            say(f"Restoring {name} of the result {folder.name} from a good copy.")
            _copy(good, folder / name)
    return bool(hashes)


@cache
def _dvc_cache() -> Path:
    """On a host without DVC, this is a folder that does not exist."""
    command = [sys.executable, "-m", "dvc", "cache", "dir"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return Path(answer.strip(), "files", "md5")
