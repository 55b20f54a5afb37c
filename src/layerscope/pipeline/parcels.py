"""Running an errand on a machine that may not see the project, in a copy of the part it reads."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from layerscope.errors import LayerscopeError
from layerscope.pipeline.errands import Errand, run_errand
from layerscope.pipeline.isolation import isolated
from layerscope.pipeline.manifests import MANIFEST, read_manifest
from layerscope.pipeline.paths import INDEX, PREPARED, STORE, is_inside, root, users_file
from layerscope.pipeline.store import Store, mirror

MOST_BYTES_SHIPPED = 2**30

Files = dict[str, bytes]


@dataclass(frozen=True)
class Parcel:
    errand: Errand
    files: Files | None  # by their path in the project, unless they are too large to send
    folder: Path
    root: Path

    @classmethod
    def of(cls, errand: Errand) -> Self:
        paths = {name: users_file(name) for name in filter(is_inside, errand.files)}
        paths[(PREPARED / INDEX).as_posix()] = PREPARED / INDEX
        for stage, key in errand.results:
            if found := Store.of(stage).find(key):
                names = [*read_manifest(found), MANIFEST]
                paths |= {(STORE / stage / key / name).as_posix(): found / name for name in names}
        paths = {name: path for name, path in paths.items() if path.is_file()}
        is_large = sum(path.stat().st_size for path in paths.values()) > MOST_BYTES_SHIPPED
        files = None if is_large else {name: path.read_bytes() for name, path in paths.items()}
        return cls(errand, files, Path.cwd(), root())

    def run(
        self, data: bytes | Path, scratch: Path, threads: int | None
    ) -> tuple[list[str], dict[str, Files]]:
        """Return what was said, and by key the results that are not in the project already."""
        errand, sees_project = self.errand, (self.folder / PREPARED / INDEX).is_file()

        def run_in(folder: Path, root: Path) -> list[str]:
            return isolated(run_errand, errand, folder, root, threads, preload=errand.preload)

        if self.files is None or isinstance(data, Path):
            if not sees_project:
                raise LayerscopeError("The files are too large to send, and no disk is shared.")
            return run_in(self.folder, self.root), {}
        with TemporaryDirectory(dir=scratch) as name:
            copy = Path(name)
            write_files(copy, self.files | {str(PREPARED / errand.data.path.name): data})
            said, made = run_in(copy, copy), {}
            # The errand's own result comes last, so that it is never stored without its parts.
            folders = (copy / STORE / errand.stage).glob(f"*/{MANIFEST}")
            for result in sorted((f.parent for f in folders), key=lambda f: f.name == errand.key):
                size = sum(file.stat().st_size for file in result.rglob("*"))
                if size > MOST_BYTES_SHIPPED and sees_project:
                    mirror(result, self.root / STORE / errand.stage / result.name)
                elif (result / MANIFEST).relative_to(copy).as_posix() not in self.files:
                    made[result.name] = read_files(result)
            return said, made


def read_files(result: Path) -> Files:
    return {name: (result / name).read_bytes() for name in read_manifest(result)}


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
