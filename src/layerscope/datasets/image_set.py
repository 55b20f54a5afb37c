"""A labelled set of equally sized images, held in memory, and its file."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from layerscope.files import FORMAT_VERSION, atomic, check_format

ARRAYS = ("train_images", "train_labels", "test_images", "test_labels")


@dataclass
class ImageSet:
    """Images are (rows, channels, height, width), uint8 or float32; labels index `classes`."""

    name: str
    classes: list[str]
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    flips: bool = False  # whether a mirrored image keeps its class
    # For a user's own data, by split: `rows`, their index for each image; `files`, by that index.
    origins: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on how it was read; neither hashed nor saved

    @property
    def train_rows(self) -> int:
        return len(self.train_labels)

    @property
    def shape(self) -> list[int]:
        return list(self.train_images.shape[1:])

    @property
    def in_unit_range(self) -> bool:
        pixels = self.train_images
        return pixels.dtype == np.uint8 or bool(pixels.min() >= 0 and pixels.max() <= 1)

    def content_hash(self) -> str:
        digest = hashlib.sha256(json.dumps([self.classes, self.flips]).encode())
        for array in (getattr(self, name) for name in ARRAYS):
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def origin(self, split: str) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the user's index of each image, in rising order, and their files if any."""
        if not self.origins:
            return np.arange(len(getattr(self, f"{split}_labels"))), None
        files = self.origins[split]["files"]
        return np.array(self.origins[split]["rows"]), np.array(files, object) if files else None

    def save(self, path: Path) -> None:
        about = {
            "format": FORMAT_VERSION,
            "name": self.name,
            "classes": self.classes,
            "flips": self.flips,
        }
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in ARRAYS}
        if self.origins:
            arrays["origins"] = np.frombuffer(json.dumps(self.origins).encode(), np.uint8)
        with atomic(path) as partial:
            # One metadata key, since safetensors writes several in a random order.
            partial.write_bytes(save(arrays, {"layerscope": json.dumps(about)}))

    @classmethod
    def load(cls, path: Path) -> Self:
        with safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["layerscope"])
            check_format(about.pop("format"), path)
            if "origins" in file.keys():  # noqa: SIM118
                about["origins"] = json.loads(file.get_tensor("origins").tobytes())
            return cls(**about, **{name: file.get_tensor(name) for name in ARRAYS})
