"""Batches of any data for any network: from the device if they fit there, or else from files."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerscope.capture.batches import Batch, map_leaves, to_device
from layerscope.capture.loading import LoadedModel
from layerscope.capture.reading import Reader
from layerscope.datasets.columns import IMAGES
from layerscope.datasets.source import Source, Split
from layerscope.datasets.sources import check_size
from layerscope.devices import free_bytes
from layerscope.errors import LayerscopeError
from layerscope.training.batches import Examples, OnDevice

# Copying data to the device takes twice their size for a moment.
SHARE_OF_MEMORY = 0.2


@dataclass
class Batches:
    """Each pass gives one epoch of (inputs, labels) on the device.

    For training they are shuffled and all of one size. Where the data lie changes no batch.
    """

    model: LoadedModel
    source: Source
    split: Split
    rows: np.ndarray
    size: int
    device: torch.device
    for_training: bool = False
    augment: bool = False
    layout: torch.memory_format = torch.contiguous_format

    def __len__(self) -> int:
        return len(self.rows) // self.size if self.for_training else -(-len(self.rows) // self.size)

    def __iter__(self) -> Iterator[Examples]:
        order = (torch.randperm if self.for_training else torch.arange)(len(self.rows))
        places = order.to(self.device if self._held else "cpu").split(self.size)[: len(self)]
        if held := self._held:
            batches = (self._taken(held, each) for each in places)
        else:
            parts = [self.rows[each.numpy()] for each in places]
            batches = (self._moved(batch) for batch in self._reader.batches(self.split, parts))
        for inputs, labels in batches:
            yield map_leaves(inputs, self._laid_out), labels

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.model, self.source)

    @cached_property
    def _held(self) -> OnDevice | None:
        split, rows = self.split, self.rows
        if self.model.preprocess or split.kind != IMAGES or not self.source.target or not len(rows):
            return None
        free = free_bytes(self.device)
        if (first := split.pixels(rows[0])).nbytes * len(rows) > SHARE_OF_MEMORY * free:
            return None
        images = np.empty((len(rows), *first.shape), first.dtype)
        for place, row in enumerate(rows):
            check_size(split.inputs[row], (pixels := split.pixels(row)).shape, first.shape)
            images[place] = pixels
        return OnDevice.on(self.device, images, split.labels[rows])

    def _taken(self, data: OnDevice, places: Tensor) -> Examples:
        if not self.augment:
            return data.take(places)
        mirrored = torch.rand(len(places), device=self.device) < 0.5
        return data.take_shifted(places, mirrored & self.source.flips)

    def _moved(self, batch: Batch) -> Any:
        inputs, places = to_device(batch.inputs, self.device, None), torch.arange(batch.rows)
        if self.augment:
            if not isinstance(inputs, Tensor):
                raise LayerscopeError("`augment` needs a network that takes one tensor of images.")
            inputs, _ = self._taken(OnDevice(inputs, rows := places.to(self.device)), rows)
        has_labels = batch.labels is not None
        return inputs, torch.as_tensor(batch.labels, device=self.device) if has_labels else None

    def _laid_out(self, value: Any) -> Any:
        # With one channel, `contiguous` finds both layouts satisfied and changes nothing.
        is_images = isinstance(value, Tensor) and value.ndim == 4
        return value.clone(memory_format=self.layout) if is_images else value
