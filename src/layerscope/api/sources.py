"""Models and data that are given by name, as on the command line and in params.yaml."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from layerscope.api.feeds import collate
from layerscope.api.models import extract, probe
from layerscope.api.profile import Profile
from layerscope.api.thumbnails import as_picture
from layerscope.capture.loading import LoadedModel, load_model
from layerscope.capture.pooling import Pool
from layerscope.console import say
from layerscope.datasets.folders import read_image
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.sources import Source, Split, check_size
from layerscope.errors import LayerscopeError, ModelError
from layerscope.feature_files import Features
from layerscope.privacy import without_folders

# On a CPU, the maps of larger batches of 224-pixel images cost more to allocate than they save.
BATCH_SIZE = 16


class ModelInputs(torch.utils.data.Dataset):
    """Reads each image when it is needed. It has the attributes of an ImageFolder."""

    def __init__(self, source: Source, split: Split, model: LoadedModel, size: int | None) -> None:
        self.classes = source.classes
        self.targets = split.labels
        self.samples = list(zip(split.images, split.labels, strict=True)) if split.has_files else []
        self._name, self._split, self._size = source.name, split, size
        self._preprocess = model.preprocess
        self._shape = source.train.pixels(source.train.rows[0], size).shape

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self._input(row), int(self.targets[row])

    def _input(self, row: int) -> torch.Tensor:
        split = self._split
        if self._preprocess and split.has_files and not self._size:
            return self._preprocess(read_image(split.images[row], bits=split.decoding.bits))
        pixels = split.pixels(row, self._size)
        if not self._preprocess:
            check_size(split.images[row], pixels.shape, self._shape)
            return torch.tensor(pixels) / 255 if pixels.dtype == np.uint8 else torch.tensor(pixels)
        if pixels.dtype != np.uint8:
            if pixels.min() < 0 or pixels.max() > 1:
                raise LayerscopeError(
                    f"The model normalises its own input, and row {row} of {self._name} has "
                    "floats outside 0…1. Give uint8 pixels, or floats from 0 to 1."
                )
            pixels = (pixels * 255).round().astype(np.uint8)
        if (image := as_picture(pixels)) is None:
            raise LayerscopeError(
                f"The model takes grey or RGB images, and {self._name} has shape {pixels.shape}."
            )
        return self._preprocess(image.convert("RGB"))


def _forward(network: torch.nn.Module, inputs: torch.Tensor) -> Any:
    try:
        return network(inputs)
    except (RuntimeError, AssertionError) as error:  # how torch and timm refuse a shape
        reason = str(error).strip().split("\n")[0]
        raise ModelError(
            f"The model fails on a batch of shape {tuple(inputs.shape)}: {reason.rstrip('.')}."
        ) from error


def _loaders(
    source: Source, model: LoadedModel, size: int | None, batch_size: int
) -> list[DataLoader]:
    return [
        DataLoader(
            ModelInputs(source, split, model, size),
            batch_size,
            sampler=split.rows.tolist(),
            collate_fn=collate,
        )
        for split in (source.train, source.test)
    ]


def model_features(
    model: LoadedModel,
    images: ImageSet,
    *,
    layers: Sequence[str] | None = None,
    pool: Pool = "mean",
    device: str = "auto",
    verbose: bool = True,
) -> Features:
    """Return the features of every image, with the class names as labels."""
    loaders = _loaders(Source.of(images), model, None, BATCH_SIZE)
    options: dict[str, Any] = {"pool": pool, "device": device, "forward": _forward}
    train, train_labels = extract(
        model.network, loaders[0], layers=layers, verbose=verbose, **options
    )
    test, test_labels = extract(
        model.network, loaders[1], layers=list(train), verbose=False, **options
    )
    names = np.array(images.classes)
    return Features(train, names[train_labels], test, names[test_labels])


def probe_source(
    spec: str,
    weights: Path | None,
    source: Source,
    *,
    size: int | None = None,
    batch_size: int = BATCH_SIZE,
    **options: Any,
) -> Profile:
    """`layerscope probe --model`: it takes the options of `probe`."""
    for note in source.notes:
        say(note)
    model = load_model(spec, weights)
    train, test = _loaders(source, model, size, batch_size)
    profile = probe(model.network, train, test, forward=_forward, **options)
    profile.results.notes += source.notes
    profile.run.params |= {"model": without_folders(spec), "dataset": source.name}
    profile.run.params |= {"weights": weights.name} if weights else {}
    return profile
