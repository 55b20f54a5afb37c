"""Data of any kind that layerscope has opened itself: its inputs, labels and splits."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

from layerscope.datasets.columns import IMAGES, TEXT, WORDS
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.images import Decoding, as_picture, read_image
from layerscope.datasets.origins import Origin
from layerscope.privacy import relative_names
from layerscope.probes.targets import CLASSES
from layerscope.splits import sample_note, sample_rows

TOKENS = "tokens"


@dataclass
class Split:
    """`rows` says which entries of the other arrays belong to it, so they keep the user's indices.

    Labels are places in the source's `classes`, a list of those for each text if the target is
    tokens, or else columns of numbers.
    """

    inputs: np.ndarray  # pixels, texts, lists of words, or files that are not read yet
    labels: np.ndarray
    rows: np.ndarray
    kind: str = IMAGES
    groups: np.ndarray | None = None
    decoding: Decoding = field(default_factory=Decoding)
    size: int | None = None  # of the square to which images are scaled and cropped
    # For images that were read earlier: the user's index of each, and their files by that index.
    read_from: tuple[np.ndarray, np.ndarray | None] | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def whole(cls, inputs: np.ndarray, labels: np.ndarray, **more: Any) -> Self:
        return cls(inputs, labels, np.arange(len(labels)), **more)

    def origin(self) -> Origin:
        everything = np.arange(len(self.labels)), self.inputs if self.has_files else None
        indices, files = self.read_from or everything
        origin = Origin(indices[self.rows], files, notes=self.notes)
        if self.kind == IMAGES:
            origin.picture = lambda at: as_picture(self.pixels(int(indices.searchsorted(at))))
        elif self.kind in (TEXT, WORDS):
            origin.text = self.text
        return origin

    @property
    def has_files(self) -> bool:
        return self.inputs.dtype == object and self.kind not in (TEXT, WORDS)

    def text(self, row: int) -> str:
        """Within a word, a space becomes a no-break space, so that words can still be counted."""
        given = self.inputs[row]
        return given if self.kind == TEXT else " ".join(w.replace(" ", "\xa0") for w in given)

    def pixels(self, row: int) -> np.ndarray:
        """Return (channels, height, width), scaled and centre-cropped if `size` is set."""
        size = self.size
        if self.has_files:
            image = read_image(self.inputs[row], *self.decoding)
            pixels = _fitted(image, size) if size else np.asarray(image)
            return np.atleast_3d(pixels).transpose(2, 0, 1)
        pixels = self.inputs[row]
        if not size or pixels.ndim == 1 or pixels.shape[1:] == (size, size):
            return pixels
        return np.stack([_fitted(Image.fromarray(channel), size) for channel in pixels])


def relative_files(split: Split, data: Path | None) -> list[str]:
    """Return paths from the data's folder, which are the same on a colleague's machine."""
    start = data and (data if data.is_dir() else data.parent)
    names = [
        file.relative_to(start).as_posix()
        if start and isinstance(file, Path) and file.is_relative_to(start)
        else str(file)
        for file in split.inputs
    ]
    shortened = relative_names(filter(os.path.isabs, names))
    return [shortened.get(name, name) for name in names]


def _fitted(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR))


@dataclass
class Source:
    """Without labels nothing is held out, and `test` has no rows."""

    name: str
    classes: list[str]  # or the names of the label columns
    train: Split
    test: Split
    flips: bool = False
    notes: list[str] = field(default_factory=list)
    path: Path | None = None  # of a user's own data
    target: str | None = CLASSES  # or "values", "multilabel" or "tokens"
    given: np.ndarray | None = None  # `classes`, in the labels' own type

    @classmethod
    def of(cls, images: ImageSet) -> Self:
        train = Split.whole(images.train_images, images.train_labels)
        test = Split.whole(images.test_images, images.test_labels)
        train.read_from, test.read_from = images.origin("train"), images.origin("test")
        return cls(images.name, images.classes, train, test, images.flips)

    @property
    def kind(self) -> str:
        return self.train.kind

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train} | ({"test": self.test} if len(self.test.rows) else {})

    def sampled(self, max_rows: int | None, seed: int) -> Self:
        """Tokens are sampled as they are captured."""
        splits: dict[str, Any] = {}
        for name, split in self.splits.items() if self.target != TOKENS else ():
            strata = split.labels[split.rows] if self.target == CLASSES else 0 * split.rows
            rows = split.rows[sample_rows(strata, max_rows, seed)]
            notes = sample_note(name, len(rows), len(split.rows), seed)
            splits[name] = replace(split, rows=rows, notes=notes)
        return replace(self, **splits)
