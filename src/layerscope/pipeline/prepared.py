"""The data sets in use, read once and stored in one format."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from layerscope.console import say
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.sources import Source, load_image_set
from layerscope.errors import LayerscopeError
from layerscope.files import read_if_whole, write_json
from layerscope.pipeline.data_entry import DataEntry
from layerscope.pipeline.fingerprints import content_digest
from layerscope.pipeline.paths import INDEX, PREPARED, root, users_path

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

    @property
    def path(self) -> Path:
        return (PREPARED / f"{self.key}.safetensors").resolve()

    def load(self) -> ImageSet:
        if not (images := self._whole()):
            raise LayerscopeError(
                f"{PREPARED / self.path.name} is damaged or missing. Delete it, and run "
                "`dvc checkout` or `dvc repro`."
            )
        return images

    def source(self) -> Source:
        return Source.of(self.load())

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
    return Source.of(ImageSet.load(path))


def read_prepared() -> dict[str, Prepared]:
    entries = read_if_whole(PREPARED / INDEX).get("sets", ())
    return {entry["key"]: Prepared(**entry) for entry in entries}


def _write_index(sets: dict[str, Prepared]) -> None:
    write_json(PREPARED / INDEX, {"sets": [asdict(sets[name]) for name in sorted(sets)]})


def data_origin(name: str, source: DataEntry) -> dict[str, Any]:
    origin: dict[str, Any] = source.model_dump()
    if not source.path:
        return origin
    if (path := users_path(source.path)).exists():
        return origin | {"files": content_digest(path), "reader": READER_VERSION}
    # A colleague who pulled the prepared set does not need the files that it came from.
    if (prepared := read_prepared().get(name)) and origin.items() <= prepared.origin.items():
        say(f"{source.path} is not on this machine, so the prepared copy of {name} is used.")
        return prepared.origin
    raise LayerscopeError(f"data.{name}.path: {path} does not exist.")


def prepare(name: str, origin: dict[str, Any]) -> ImageSet:
    """Return a data set, and store it unless a whole copy from the same origin is there."""
    earlier = read_prepared().get(name)
    path = users_path(origin["path"]) if origin["path"] else None
    if earlier and path and not path.exists():
        return earlier.load()
    if earlier and earlier.origin == origin and (images := earlier._whole()):
        return images
    if not earlier and (taken := PREPARED / f"{name}.safetensors").exists() and not _read(taken):
        raise LayerscopeError(f"{taken} is not layerscope's, and would be replaced. Move it.")
    images = load_image_set(
        name if name in BUILT_IN else str(path),
        folder=path if name in BUILT_IN else None,
        size=origin["size"],
        downloads=root() / "data/downloads",
    )
    if origin["size"] and images.name in BUILT_IN:
        images.name += f"-{origin['size']}px"
    prepared = Prepared(
        key=name,
        name=images.name,
        content_hash=images.content_hash(),
        train_rows=images.train_rows,
        test_rows=len(images.test_images),
        shape=images.shape,
        classes=len(images.classes),
        in_unit_range=images.in_unit_range,
        origin=origin,
        notes=images.notes,
    )
    images.save(prepared.path)
    _write_index(read_prepared() | {name: prepared})
    say(f"{images.name}: {prepared.train_rows:,} training and {prepared.test_rows:,} test images.")
    return images


def keep_only(names: set[str]) -> None:
    """Delete the other prepared sets. Files that the index never listed are not ours."""
    sets = read_prepared()
    for unused in sets.keys() - names:
        sets.pop(unused).path.unlink(missing_ok=True)
    _write_index(sets)
