"""Images in a folder for each class, as people have them."""

import os
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from layerscope.errors import LayerscopeError

EXTENSIONS = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
SENSOR_BITS = (8, 10, 12, 14, 16)
HOT_PIXEL_RATIO = 4  # one step of SENSOR_BITS
# Pillow keeps only the high bytes of 16-bit colour. Told the other byte order, it keeps the low.
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTE_MODES = {"LA;16B": "ARGB"} | {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in OTHER_BYTE_ORDER.items()
}

ClassFiles = dict[str, list[Path]]


class Decoding(NamedTuple):
    """How every file of a set is read."""

    grey: bool = False  # with one channel
    bits: int = 16  # in use in its 16-bit files


def printable(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8, so that it can be written as text."""
    return name.encode(errors="backslashreplace").decode()


def find_images(root: Path) -> tuple[ClassFiles, ClassFiles | None, list[str]]:
    """Return the training files by class, the test files if any, and notes on all the rest."""
    listing = _Listing(root)
    inner = listing.subfolders(root)
    # "train" is also a vehicle: it is a split only if it holds class folders.
    splits = [path for path in inner if listing.subfolders(path)]
    train, test = _named(splits, TRAIN_NAMES), _named(splits, TEST_NAMES)
    if train is None or (test is None and train.name.lower() not in TRAIN_NAMES):
        _check_classes(listing, inner)
        train, test = root, None
    else:
        listing.skip_files_in(root)
        listing.unused += [path for path in inner if path not in (train, test)]
    found = [listing.class_files(split) for split in (train, test) if split]
    listing.drop_repeats(found)
    return found[0], found[1] if test else None, listing.notes()


class _Listing:
    """Walks a data folder, and keeps account of what it leaves out."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.unused: list[Path] = []
        self._remarks: defaultdict[str, set[Path]] = defaultdict(set)

    def subfolders(self, folder: Path) -> list[Path]:
        return self._contents(folder)[0]

    def _contents(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """Return the folders and the files in it."""
        try:
            paths = sorted(path for path in folder.iterdir() if not is_hidden(path.name))
        except OSError as error:
            raise LayerscopeError(f"{folder} cannot be read ({error.strerror}).") from error
        folders, files = [], []
        for path in paths:
            if not path.is_dir():
                files.append(path)
            elif self._leads_back(path):
                self._remarks["Skipped {} link(s) back to an enclosing folder"].add(path)
            else:
                folders.append(path)
        return folders, files

    def _leads_back(self, folder: Path) -> bool:
        enclosing = (path for path in folder.parents if path.is_relative_to(self.root))
        return folder.is_symlink() and any(
            path.resolve().is_relative_to(folder.resolve()) for path in enclosing
        )

    def _images(self, files: list[Path]) -> list[Path]:
        images = [path for path in files if path.suffix.lower() in EXTENSIONS]
        self._remarks["Skipped {} file(s) with no image extension"] |= {*files} - {*images}
        return images

    def _images_under(self, folder: Path) -> list[Path]:
        folders, files = self._contents(folder)
        return self._images(files) + [path for sub in folders for path in self._images_under(sub)]

    def skip_files_in(self, folder: Path) -> None:
        images = self._images(self._contents(folder)[1])
        self._remarks["Skipped {} image(s) outside the class folders"].update(images)

    def class_files(self, folder: Path) -> ClassFiles:
        self.skip_files_in(folder)
        classes: ClassFiles = {}
        for class_folder in self.subfolders(folder):
            if images := self._images_under(class_folder):
                classes.setdefault(_composed(class_folder.name), []).extend(images)
            else:
                self.unused.append(class_folder)
        if not classes:
            raise LayerscopeError(
                f"{folder} has no class folders with images. "
                f"Expected {folder / 'CLASS' / 'image.png'}."
            )
        return {name: sorted(files, key=_composed) for name, files in classes.items()}

    def drop_repeats(self, splits: list[ClassFiles]) -> None:
        """Keep one path to each file, preferably the one without links."""
        classes = [files for split in splits for files in split.values()]
        owners = {path: files for files in classes for path in files}
        real_folder = cache(Path.resolve)
        places = {path: real_folder(path.parent) / path.name for path in owners}
        direct = {p for p in owners if places[p] == real_folder(self.root) / self._relative(p)}
        links, listed = {path for path in owners if path.is_symlink()}, {*places.values()}
        kept: dict[Path, Path] = {}
        targets: dict[Path, Path] = {}
        repeats = self._remarks["Skipped {} image(s) that links bring in a second time"]
        for path in sorted(owners, key=lambda path: (path in links, path not in direct)):
            target = Path(os.path.realpath(path)) if path in links else places[path]
            # DVC and git-annex link equal files to one copy elsewhere, and each is still a row.
            first = kept.setdefault(target if target in listed else places[path], path)
            if owners[first] is not owners[path]:
                raise LayerscopeError(
                    f"A link makes {first} and {path} the same file, so its class or split is "
                    "unclear. Remove the link."
                )
            if first != path:
                repeats.add(path)
            elif targets.setdefault(target, path) != path:
                self._remarks["Kept {} link(s) to the same outside file as another"].add(path)
        for files in classes:
            files[:] = [path for path in files if path not in repeats]

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def notes(self) -> list[str]:
        name = self.root.resolve().name
        unused = ", ".join(sorted(map(self._relative, self.unused)))
        return ([f"Not used in {name}: {unused}."] if unused else []) + [
            f"{remark.format(f'{len(paths):,}')}, such as {name}/{self._relative(min(paths))}."
            for remark, paths in sorted(self._remarks.items())
            if paths
        ]


def _named(folders: list[Path], names: tuple[str, ...]) -> Path | None:
    """Return the first folder called like "train", or else like "seg_train" or "train-set"."""
    exact = (path for name in names for path in folders if path.name.lower() == name)
    words = {path: re.findall("[a-z]+", path.name.lower()) for path in folders}
    return next(exact, None) or next(
        (p for name in names for p in folders if name in words[p]), None
    )


def _check_classes(listing: _Listing, classes: list[Path]) -> None:
    """Refuse folders that look more like splits than like classes."""
    names = {path.name.lower() for path in classes}
    if names & {*TRAIN_NAMES} and names <= {*TRAIN_NAMES, *TEST_NAMES}:
        raise LayerscopeError(
            f"{_named(classes, TRAIN_NAMES)} should hold a folder of images for each class."
        )
    contents = {frozenset(inner.name for inner in listing.subfolders(path)) for path in classes}
    if len(classes) > 1 and len(contents) == 1 and len(shared := sorted(contents.pop())) > 1:
        raise LayerscopeError(
            f"In {listing.root}, {classes[0].name} and {classes[1].name} both hold {shared[0]} "
            f"and {shared[1]}, so either pair could be classes. Name splits train and test, or "
            "put each class's images directly in its folder."
        )


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _composed(text: object) -> str:
    """macOS stores accents as separate characters; the order must not depend on that."""
    return unicodedata.normalize("NFC", str(text))


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise LayerscopeError(f"{path} is not a readable image ({error}).") from error


def survey(files: list[Path]) -> Decoding:
    """Reads every header, so a file that is no image is found before any long work."""
    modes, peaks, brightest_pair = set(), {}, 0
    for path in files:
        with _opened(path) as image:
            modes.add(image.mode)
            _check_interleaved(image)
            if (values := _deep_values(path, image)) is not None:
                peaks[path] = int(values.max())
                brightest_pair = max(brightest_pair, _brightest_pair(values))
    return Decoding(modes.issubset(GREY_MODES), _bits_in_use(peaks, brightest_pair))


def _check_interleaved(image: Image.Image) -> None:
    tags = getattr(image, "tag_v2", {})
    in_planes = tags.get(PLANAR_CONFIGURATION) == 2 and image.mode not in GREY_MODES
    if in_planes and 16 in tags.get(BITSPERSAMPLE, ()):
        raise ValueError("Pillow misreads 16-bit colour in separate planes; save it as PNG")


def _brightest_pair(values: np.ndarray) -> int:
    """Return the highest value that two neighbouring pixels both reach."""
    pairs = np.minimum(values[1:], values[:-1]), np.minimum(values[:, 1:], values[:, :-1])
    return max(int(pair.max(initial=0)) for pair in pairs)


def _bits_in_use(peaks: dict[Path, int], brightest_pair: int) -> int:
    peak = max(peaks.values(), default=0)
    bits = min(n for n in SENSOR_BITS if peak < 2**n)
    if bits > 8 and 0 < HOT_PIXEL_RATIO * brightest_pair <= peak:
        raise LayerscopeError(
            f"{max(peaks, key=peaks.__getitem__)} has a lone pixel of {peak:,}, and elsewhere the "
            f"set reaches {brightest_pair:,}, so its bit depth is unclear. Clip hot pixels to "
            f"{brightest_pair:,}, or put the images in an .npz as floats."
        )
    return bits


def _deep_values(path: Path, stored: ImageFile.ImageFile) -> np.ndarray | None:
    """Return the upright pixels of a 16-bit image that is not loaded yet, without their alpha."""
    if stored.mode.startswith("I;16"):
        return np.asarray(ImageOps.exif_transpose(stored))
    if stored.format not in ("PNG", "TIFF") or not stored.tile:
        return None
    if (mode := _raw_mode(stored.tile[0])) not in LOW_BYTE_MODES:
        return None
    with _opened(path) as again:
        again.tile = [_with_raw_mode(tile, LOW_BYTE_MODES[mode]) for tile in again.tile]
        low = np.asarray(ImageOps.exif_transpose(again))[..., : 1 if mode == "LA;16B" else 3]
    return np.asarray(ImageOps.exif_transpose(stored), np.uint16)[..., :3] << 8 | low


def _raw_mode(tile: Any) -> str:
    return tile[3] if isinstance(tile[3], str) else tile[3][0]


def _with_raw_mode(tile: Any, mode: str) -> Any:
    decoder, box, offset, options = tile
    options = mode if isinstance(options, str) else (mode, *options[1:])
    return ImageFile._Tile(decoder, box, offset, options)


def read_image(path: Path, grey: bool = False, bits: int = 16) -> Image.Image:
    """Return the image upright and with 8 bits a channel, on white where it is transparent."""
    with _opened(path) as stored:
        values = _deep_values(path, stored)
        image = ImageOps.exif_transpose(stored)
        if values is not None:
            # Pillow's own conversion clips grey at 255, and takes colour to use all 16 bits.
            scaled = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
            if image.mode == "RGBA":
                scaled.putalpha(image.getchannel("A"))
            image = scaled
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no fixed range; put them in an .npz")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("L" if grey else "RGB")
