"""Images in a folder for each class, as people have them."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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

ClassFiles = dict[str, list[Path]]


def find_images(folder: Path) -> tuple[ClassFiles, ClassFiles | None]:
    """Return the training files by class, and the test files if the folder has a test split."""
    inner = {path.name.lower(): path for path in _subfolders(folder)}
    train = next((inner[name] for name in TRAIN_NAMES if name in inner), None)
    # "train" is also a vehicle: it is a split only if it holds class folders.
    if train is None or not _subfolders(train):
        if train and inner.keys() <= {*TRAIN_NAMES, *TEST_NAMES}:
            raise LayerscopeError(f"{train} should hold a folder of images for each class.")
        return _class_files(folder), None
    test = next((inner[name] for name in TEST_NAMES if name in inner), None)
    if unused := sorted(path.name for path in inner.values() if path not in (train, test)):
        say(f"Not used in {folder}: {', '.join(unused)}.")
    return _class_files(train), _class_files(test) if test else None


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


def all_grey(files: list[Path]) -> bool:
    """Reads every header, so a file that is no image is found before any long work."""
    modes = set()
    for path in files:
        with _opened(path) as image:
            modes.add(image.mode)
    return modes.issubset(GREY_MODES)


def read_image(path: Path, grey: bool = False) -> Image.Image:
    """Return the image upright and with 8 bits a channel, on white where it is transparent."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):
            # Pillow's own conversion clips at 255.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no fixed range; put them in an .npz")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("L" if grey else "RGB")
