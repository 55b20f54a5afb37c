"""Batches of any data for any network: from the device if they fit there, or else from files."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from layerscope.capture.batches import map_leaves, to_device
from layerscope.capture.loading import LoadedModel
from layerscope.capture.reading import Reader
from layerscope.datasets.source import Source, Split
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
            batches = (self._moved(*batch) for batch in self._read(places))
        for inputs, labels in batches:
            yield map_leaves(inputs, self._laid_out), labels

    @cached_property
    def _held(self) -> OnDevice | None:
        inputs, on_gpu = self.split.inputs, self.device.type == "cuda"
        if self.model.preprocess or inputs.dtype.kind not in "uf":
            return None
        free = (
            torch.cuda.mem_get_info(self.device)[0] if on_gpu else psutil.virtual_memory().available
        )
        if inputs[0].nbytes * len(self.rows) > SHARE_OF_MEMORY * free:
            return None
        return OnDevice.on(self.device, inputs[self.rows], self.split.labels[self.rows])

    def _taken(self, data: OnDevice, places: Tensor) -> Examples:
        if not self.augment:
            return data.take(places)
        mirrored = torch.rand(len(places), device=self.device) < 0.5
        return data.take_shifted(places, mirrored & self.source.flips)

    def _read(self, places: tuple[Tensor, ...]) -> DataLoader:
        # On a CPU, the cores that would read ahead are busy with the network.
        reads_ahead = self.device.type != "cpu" and sys.platform == "linux"
        workers = min(8, torch.get_num_threads() - 1) if reads_ahead else 0
        return DataLoader(
            [self.rows[each.numpy()] for each in places],  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=partial(self._batch, self._reader),
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            pin_memory=reads_ahead,
            # Otherwise it would draw its workers' seed from the generator that dropout uses.
            generator=torch.Generator().manual_seed(torch.initial_seed() + int(places[0][0])),
        )

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.model, self.source)

    def _batch(self, reader: Reader, rows: Any) -> Any:
        return reader.batch(self.split, rows)[:2]

    def _moved(self, inputs: Any, labels: Any) -> Examples:
        inputs, labels = (
            to_device(inputs, self.device, None),
            torch.as_tensor(labels).to(self.device),
        )
        if not self.augment:
            return inputs, labels
        return self._taken(OnDevice(inputs, labels), torch.arange(len(labels), device=self.device))

    def _laid_out(self, value: Any) -> Any:
        # With one channel, `contiguous` finds both layouts satisfied and changes nothing.
        is_images = isinstance(value, Tensor) and value.ndim == 4
        return value.clone(memory_format=self.layout) if is_images else value
