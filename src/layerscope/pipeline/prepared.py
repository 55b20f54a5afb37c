"""The data sets in use, read once and stored in one format."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from safetensors import SafetensorError

from layerscope.console import say
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.datasets.columns import IMAGES
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.packed import pack, unpacked
from layerscope.datasets.source import Source
from layerscope.datasets.sources import as_image_set, fits_in_memory, open_source, table_at
from layerscope.datasets.tables import is_table
from layerscope.errors import LayerscopeError
from layerscope.files import digest, file_digest, read_if_whole, write_json
from layerscope.options import Options
from layerscope.pipeline.data_entry import DataEntry
from layerscope.pipeline.fingerprints import content_digest, remembered
from layerscope.pipeline.paths import INDEX, PREPARED, root, users_path
from layerscope.probes.targets import CLASSES

# Raise it when the same files of a user's give other images, labels or notes than before.
READER_VERSION = 2


@dataclass(frozen=True)
class Prepared:
    key: str  # its name in params.yaml
    name: str  # what it turned out to be, such as "cifar100-subset"
    content_hash: str
    train_rows: int
    test_rows: int
    shape: list[int]
    classes: int
    in_unit_range: bool
    origin: dict[str, Any]  # the hash of the user's files, and the options that shaped them
    notes: list[str] = field(default_factory=list)
    kind: str = IMAGES
    target: str | None = CLASSES
    # Whether it is a zip file that is read row by row, and not images of one size in memory.
    is_packed: bool = False

    @property
    def path(self) -> Path:
        return (PREPARED / f"{self.key}.{'zip' if self.is_packed else 'safetensors'}").resolve()

    def load(self) -> ImageSet:
        if self.is_packed:
            raise LayerscopeError(
                f"{self.key} is not images of one `size` that have classes and fit in memory."
            )
        if not (images := self._whole()):
            raise self._damaged()
        return images

    def source(self) -> Source:
        if self.is_packed and not self.is_whole():
            raise self._damaged()
        return unpacked(self.path) if self.is_packed else Source.of(self.load())

    def is_whole(self) -> bool:
        if self.is_packed:
            return self.path.is_file() and _packed_hash(self.path) == self.content_hash
        return self._whole() is not None

    def _damaged(self) -> LayerscopeError:
        return LayerscopeError(
            f"{PREPARED / self.path.name} is damaged or missing. Delete it, and run "
            "`dvc checkout` or `dvc repro`."
        )

    def _whole(self) -> ImageSet | None:
        images = _read(self.path)
        return images if images and images.content_hash() == self.content_hash else None


def _read(path: Path) -> ImageSet | None:
    try:
        return ImageSet.load(path)
    except LayerscopeError:
        raise
    except (FileNotFoundError, SafetensorError, ValueError, KeyError, TypeError):
        return None


def source_at(path: Path) -> Source:
    return unpacked(path) if path.suffix == ".zip" else Source.of(ImageSet.load(path))


def _packed_hash(path: Path) -> str:
    return remembered("packed", [path], lambda: file_digest(path))


def read_prepared() -> dict[str, Prepared]:
    entries = read_if_whole(PREPARED / INDEX).get("sets", ())
    return {entry["key"]: Prepared(**entry) for entry in entries}


def _write_index(sets: dict[str, Prepared]) -> None:
    write_json(PREPARED / INDEX, {"sets": [asdict(sets[name]) for name in sorted(sets)]})


def _options(entry: Mapping[str, Any]) -> Options:
    given = {key: value for key, value in entry.items() if value and hasattr(Options, key)}
    return Options(**given)


def files_named_in(source: DataEntry) -> list[Path]:
    """Return the images or recordings whose paths are in the entry's table."""
    if not source.path or not is_table(path := users_path(source.path)) or not path.exists():
        return []
    table = table_at(path, _options(source.model_dump()))
    return [file for file in table.inputs if isinstance(file, Path)]


def data_origin(name: str, source: DataEntry) -> dict[str, Any]:
    origin: dict[str, Any] = {"path": None, "size": None} | source.model_dump(exclude_none=True)
    if not source.path:
        return origin
    if (path := users_path(source.path)).exists():
        content = content_digest(path)
        if named := files_named_in(source):
            content = digest(
                content, remembered("named", named, lambda: digest([*map(file_digest, named)]))
            )
        return origin | {"files": content, "reader": READER_VERSION}
    # A colleague who pulled the prepared set does not need the files that it came from.
    prepared = read_prepared().get(name)
    if prepared and origin == {
        k: v for k, v in prepared.origin.items() if k in DataEntry.model_fields
    }:
        say(f"{source.path} is not on this machine, so the prepared copy of {name} is used.")
        return prepared.origin
    raise LayerscopeError(f"data.{name}.path: {path} does not exist.")


def prepare(name: str, origin: dict[str, Any]) -> Prepared:
    """Store a data set, unless a whole copy from the same origin is there."""
    earlier = read_prepared().get(name)
    path = users_path(origin["path"]) if origin["path"] else None
    if earlier and path and not path.exists():
        earlier.source()
        return earlier
    if earlier and earlier.origin == origin and earlier.is_whole():
        return earlier
    source = open_source(
        name if name in BUILT_IN else str(path),
        _options(origin),
        folder=path if name in BUILT_IN else None,
        size=origin["size"],
        downloads=root() / "data/downloads",
    )
    for note in source.notes:
        say(note)
    if origin["size"] and source.name in BUILT_IN:
        source.name += f"-{origin['size']}px"
    prepared = Prepared(
        key=name,
        name=source.name,
        content_hash="",
        train_rows=len(source.train.rows),
        test_rows=len(source.test.rows),
        shape=list(source.train.pixels(source.train.rows[0]).shape)
        if source.kind == IMAGES
        else [],
        classes=len(source.classes),
        in_unit_range=True,
        origin=origin,
        notes=source.notes,
        kind=source.kind,
        target=source.target,
        is_packed=_needs_packing(source),
    )
    is_ours = earlier and earlier.path == prepared.path
    if prepared.path.exists() and not is_ours and not _is_prepared(prepared.path):
        taken = PREPARED / prepared.path.name
        raise LayerscopeError(f"{taken} is not layerscope's, and would be replaced. Move it.")
    prepared = _stored(source, prepared)
    _write_index(read_prepared() | {name: prepared})
    if earlier and not is_ours:
        earlier.path.unlink(missing_ok=True)
    say(f"{source.name}: {prepared.train_rows:,} training and {prepared.test_rows:,} test rows.")
    return prepared


def _needs_packing(source: Source) -> bool:
    """A table's images stay as they are, unless `size` makes them all alike."""
    if source.kind != IMAGES or source.target != CLASSES or source.train.groups is not None:
        return True
    is_unsized_table = source.path and is_table(source.path) and not source.train.size
    return source.train.has_files and bool(is_unsized_table or not fits_in_memory(source))


def _is_prepared(path: Path) -> bool:
    with suppress(BadZipFile, SafetensorError, AttributeError, KeyError, TypeError, ValueError):
        return bool(source_at(path))
    return False


def _stored(source: Source, prepared: Prepared) -> Prepared:
    if prepared.is_packed:
        pack(source, prepared.path)
        return replace(prepared, content_hash=_packed_hash(prepared.path))
    images = as_image_set(source)
    images.save(prepared.path)
    return replace(prepared, content_hash=images.content_hash(), in_unit_range=images.in_unit_range)


def keep_only(names: set[str]) -> None:
    """Delete the other prepared sets. Files that the index never listed are not ours."""
    sets = read_prepared()
    for unused in sets.keys() - names:
        sets.pop(unused).path.unlink(missing_ok=True)
    _write_index(sets)
