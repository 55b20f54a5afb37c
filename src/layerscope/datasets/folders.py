"""Images in a folder for each class, as people have them."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from layerscope.console import say
from layerscope.errors import LayerscopeError

EXTENSIONS = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
SENSOR_BITS = (8, 10, 12, 14, 16)

ClassFiles = dict[str, list[Path]]


class Decoding(NamedTuple):
    """How every file of a set is read."""

    grey: bool = False  # with one channel
    bits: int = 16  # in use in its 16-bit files


def find_images(folder: Path) -> tuple[ClassFiles, ClassFiles | None]:
    """Return the training files by class, and the test files if the folder has a test split."""
    inner = sorted(_subfolders(folder))
    # "train" is also a vehicle: it is a split only if it holds class folders.
    splits = [path for path in inner if _subfolders(path)]
    train, test = _named(splits, TRAIN_NAMES), _named(splits, TEST_NAMES)
    if train is None or (test is None and train.name.lower() not in TRAIN_NAMES):
        _check_classes(folder, inner)
        return _class_files(folder), None
    if unused := [path for path in inner if path not in (train, test)]:
        say(f"Not used in {folder}: {', '.join(path.name for path in unused)}.")
    return _class_files(train), _class_files(test) if test else None


def _named(folders: list[Path], names: tuple[str, ...]) -> Path | None:
    """Return the first folder called like "train", or else like "seg_train" or "train-set"."""
    exact = (path for name in names for path in folders if path.name.lower() == name)
    words = {path: re.findall("[a-z]+", path.name.lower()) for path in folders}
    return next(exact, None) or next(
        (p for name in names for p in folders if name in words[p]), None
    )


def _check_classes(folder: Path, classes: list[Path]) -> None:
    """Refuse folders that look more like splits than like classes."""
    names = {path.name.lower() for path in classes}
    if names & {*TRAIN_NAMES} and names <= {*TRAIN_NAMES, *TEST_NAMES}:
        raise LayerscopeError(
            f"{_named(classes, TRAIN_NAMES)} should hold a folder of images for each class."
        )
    contents = {frozenset(inner.name for inner in _subfolders(path)) for path in classes}
    if len(classes) > 1 and len(contents) == 1 and len(shared := sorted(contents.pop())) > 1:
        raise LayerscopeError(
            f"In {folder}, {classes[0].name} and {classes[1].name} both hold {shared[0]} and "
            f"{shared[1]}, so either pair could be classes. Name splits train and test, or put "
            "each class's images directly in its folder."
        )


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not _is_hidden(path.name)]


def _composed(text: object) -> str:
    """macOS stores accents as separate characters; the order must not depend on that."""
    return unicodedata.normalize("NFC", str(text))


def _class_files(folder: Path) -> ClassFiles:
    classes: ClassFiles = {}
    others: list[Path] = []
    for class_folder in sorted(_subfolders(folder)):
        for parent, folders, names in os.walk(class_folder, followlinks=True):
            folders[:] = [name for name in folders if not _is_hidden(name)]
            for path in (Path(parent, name) for name in names if not _is_hidden(name)):
                if path.suffix.lower() in EXTENSIONS:
                    classes.setdefault(_composed(class_folder.name), []).append(path)
                else:
                    others.append(path)
    if not classes:
        raise LayerscopeError(
            f"{folder} has no class folders with images. Expected {folder / 'CLASS' / 'image.png'}."
        )
    if others:
        say(f"Skipped {len(others)} file(s) with no image extension, such as {others[0]}.")
    return {name: sorted(files, key=_composed) for name, files in classes.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise LayerscopeError(f"{path} is not a readable image ({error}).") from error


def survey(files: list[Path]) -> Decoding:
    """Reads every header, so a file that is no image is found before any long work."""
    modes, brightest = set(), 0
    for path in files:
        with _opened(path) as image:
            modes.add(image.mode)
            if image.mode.startswith("I;16"):
                brightest = max(brightest, int(np.asarray(image).max()))
    return Decoding(modes.issubset(GREY_MODES), min(n for n in SENSOR_BITS if brightest < 2**n))


def read_image(path: Path, grey: bool = False, bits: int = 16) -> Image.Image:
    """Return the image upright and with 8 bits a channel, on white where it is transparent."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):
            # Pillow's own conversion clips at 255.
            image = Image.fromarray((np.asarray(image) >> (bits - 8)).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no fixed range; put them in an .npz")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("L" if grey else "RGB")
