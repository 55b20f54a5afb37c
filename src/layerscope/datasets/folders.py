"""Images in a folder for each class, as people have them."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path

from layerscope.errors import LayerscopeError

EXTENSIONS = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")

ClassFiles = dict[str, list[Path]]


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
