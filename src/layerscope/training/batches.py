"""Data that stay on the device, and the transforms that are applied to a whole batch there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from layerscope.capture.batches import as_inputs

Examples = tuple[Any, Tensor]  # inputs, labels
MAX_SHIFT = 2


@dataclass
class OnDevice:
    images: Tensor  # (rows, channels, height, width), channels last in memory
    labels: Tensor

    @classmethod
    def on(cls, device: torch.device, images: np.ndarray, labels: np.ndarray) -> Self:
        pixels = torch.tensor(images, device=device).movedim(1, -1).contiguous()
        return cls(pixels.movedim(-1, 1), torch.tensor(labels, device=device))

    def __len__(self) -> int:
        return len(self.labels)

    def in_order(self, size: int = 128) -> Iterator[Examples]:
        for images, labels in zip(self.images.split(size), self.labels.split(size), strict=True):
            yield as_inputs(images), labels

    def shuffled_rows(self, size: int) -> tuple[Tensor, ...]:
        """Whole batches only: every step then has one shape, which compiled code needs."""
        order = torch.randperm(len(self), device=self.labels.device)
        return order[: len(self) // size * size].split(size)

    def take(self, rows: Tensor) -> Examples:
        return as_inputs(self.images[rows]), self.labels[rows]

    def take_shifted(self, rows: Tensor, mirrored: Tensor) -> Examples:
        """Crop at random from the images padded by reflection, and mirror some, in one gather."""
        _, channels, height, width = self.images.shape
        lines = _shifted_positions(len(rows), height, rows.device)
        columns = _shifted_positions(len(rows), width, rows.device)
        columns = torch.where(mirrored[:, None], columns.flip(1), columns)
        sources = ((rows[:, None] * height + lines) * width)[:, :, None] + columns[:, None, :]
        pixels = self.images.permute(0, 2, 3, 1).reshape(-1, channels)[sources]
        return as_inputs(pixels).permute(0, 3, 1, 2), self.labels[rows]

    def channel_statistics(self) -> tuple[Tensor, Tensor]:
        total, squares = sum(
            torch.stack([x.double().sum((0, 2, 3)), x.double().square().sum((0, 2, 3))])
            for x, _ in self.in_order()
        )  # type: ignore[misc]
        count = self.images[:, 0].numel()
        deviation = (squares / count - (total / count) ** 2).clamp(min=0).sqrt()
        return total / count, torch.where(deviation > 0, deviation, 1)


def _shifted_positions(count: int, size: int, device: torch.device) -> Tensor:
    shifts = torch.randint(-MAX_SHIFT, MAX_SHIFT + 1, (count, 1), device=device)
    positions = (torch.arange(size, device=device) + shifts).abs()
    return (size - 1 - (size - 1 - positions).abs()).clamp(min=0)
