"""Models and data that are given by name, as on the command line and in params.yaml."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from layerscope.capture.batches import as_inputs
from layerscope.capture.feeds import Feed, collate
from layerscope.capture.loading import LoadedModel, load_model
from layerscope.capture.models import features_of, profile_model
from layerscope.datasets.images import as_picture, read_image
from layerscope.datasets.sources import Source, Split, check_size
from layerscope.errors import LayerscopeError, ModelError
from layerscope.feature_files import Features
from layerscope.options import Options
from layerscope.privacy import without_folders
from layerscope.profile import Profile

# On a CPU, the maps of larger batches of 224-pixel images cost more to allocate than they save.
BATCH_SIZE = 16


@dataclass
class _Batches:
    """Reads each image when it is needed, and gives class names as labels."""

    source: Source
    split: Split
    model: LoadedModel
    size: int | None
    batch_size: int

    def __len__(self) -> int:
        return -(-len(self.split.rows) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        split, train, names = self.split, self.source.train, np.array(self.source.classes)
        shape = train.pixels(train.rows[0], self.size).shape
        for rows in np.split(split.rows, range(self.batch_size, len(split.rows), self.batch_size)):
            if self.model.preprocess:
                inputs = collate([self.model.preprocess(self._picture(row)) for row in rows])
            else:
                pixels = [split.pixels(row, self.size) for row in rows]
                for row, image in zip(rows, pixels, strict=True):
                    check_size(split.images[row], image.shape, shape)
                inputs = as_inputs(torch.from_numpy(np.stack(pixels)).contiguous())
            yield inputs, names[split.labels[rows]]

    def _picture(self, row: int) -> Any:
        split, name = self.split, self.source.name
        if split.has_files and not self.size:
            return read_image(split.images[row], bits=split.decoding.bits)
        pixels = split.pixels(row, self.size)
        if pixels.dtype != np.uint8:
            if pixels.min() < 0 or pixels.max() > 1:
                raise LayerscopeError(
                    f"The model normalises its own input, and row {row} of {name} has "
                    "floats outside 0…1. Give uint8 pixels, or floats from 0 to 1."
                )
            pixels = (pixels * 255).round().astype(np.uint8)
        if (image := as_picture(pixels)) is None:
            raise LayerscopeError(
                f"The model takes grey or RGB images, and {name} has shape {pixels.shape}."
            )
        return image.convert("RGB")


def _forward(network: torch.nn.Module, inputs: torch.Tensor) -> Any:
    try:
        return network(inputs)
    except (RuntimeError, AssertionError) as error:  # how torch and timm refuse a shape
        reason = str(error).strip().split("\n")[0].rstrip(".")
        raise ModelError(
            f"The model fails on a batch of shape {tuple(inputs.shape)}: {reason}."
        ) from error


def _feeds(
    model: LoadedModel, source: Source, options: Options, size: int | None
) -> dict[str, Feed]:
    batch_size = options.batch_size or BATCH_SIZE
    return {
        name: Feed(
            _Batches(source, split, model, size, batch_size),
            rows=split.rows,
            known=split.origin(size),
        )
        for name, split in source.splits.items()
    }


def source_features(model: LoadedModel, source: Source, options: Options) -> Iterator[Features]:
    feeds = _feeds(model, source, options, None)
    return features_of(model.network, feeds, replace(options, forward=_forward))


def probe_source(
    spec: str, weights: Path | None, source: Source, options: Options, size: int | None = None
) -> Profile:
    """`layerscope probe --model`."""
    model, described = load_model(spec, weights), without_folders(spec)
    feeds = _feeds(model, source.sampled(options.max_rows, options.seed), options, size)
    name = options.name or f"{described} on {source.name}"
    profile = profile_model(model.network, feeds, replace(options, forward=_forward, name=name))
    profile.notes += source.notes
    profile.params |= {"model": described, "dataset": source.name}
    profile.params |= {"weights": weights.name} if weights else {}
    return profile
