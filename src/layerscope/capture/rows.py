"""The inputs of some rows, which can be chosen, joined, and freed of their padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from layerscope.capture.batches import Batch, map_leaves, named_leaves
from layerscope.capture.calling import by_parameter
from layerscope.capture.padding import Padding, find_padding, unclear_mask
from layerscope.errors import LayerscopeError


class Form:
    """Where each leaf of a batch has its rows and its padded tokens. All batches share one."""

    def __init__(
        self, model: nn.Module, batch: Batch, mask: Callable[[Any], Any] | None, time_first: bool
    ) -> None:
        names, leaves = _names_and_leaves(by_parameter(model, batch.inputs))
        self.template, self._mask = map_leaves(batch.inputs, lambda _: None), mask
        self.row_axes = [_row_axis(leaf, batch.rows, time_first) for leaf in leaves]
        # Anything else may tie the rows together, as the edges of a batch of graphs do.
        self.is_divisible = all(
            axis is not None or _is_setting(leaf)
            for leaf, axis in zip(leaves, self.row_axes, strict=True)
        )
        self.paddings = find_padding(model, names, leaves)
        self._unclear = None if mask or self.paddings else unclear_mask(names)
        if mask and mask(batch.inputs) is None:
            self.paddings = []
        elif mask and not any(padding.note == "" for padding in self.paddings):
            self.paddings = [Padding(lambda leaves: _as_mask(mask(self.filled(leaves))))]
        self.paddings = [each for each in self.paddings if len(each.real(leaves)) == batch.rows]
        real = [padding.real(leaves) for padding in self.paddings]
        # For each leaf that is padded: which padding it has, and along which axis.
        self.padded: dict[int, tuple[int, int]] = {}
        for at, (name, leaf) in enumerate(zip(names, leaves, strict=True)):
            which = self._padding_of(name)
            if which is None or self.row_axes[at] is None or getattr(leaf, "ndim", 0) > 3:
                continue
            for axis in reversed(range(getattr(leaf, "ndim", 0))):
                if axis != self.row_axes[at] and leaf.shape[axis] == real[which].shape[1]:
                    self.padded[at] = which, axis
        # A mask may also be for tokens that only the model makes, such as an image's patches.
        self.is_cuttable = any(not names[at].endswith("mask") for at in self.padded)

    def _padding_of(self, name: str) -> int | None:
        own = [at for at, padding in enumerate(self.paddings) if name.startswith(padding.prefix)]
        is_others = name.startswith("decoder_") and own and not self.paddings[own[-1]].prefix
        return own[-1] if own and not is_others else None

    def filled(self, leaves: Sequence[Any]) -> Any:
        remaining = iter(leaves)
        return map_leaves(self.template, lambda _: next(remaining))

    def rows(self, batch: Batch, places: np.ndarray) -> "Rows":
        if map_leaves(batch.inputs, lambda _: None) != self.template:
            raise LayerscopeError("The batches differ in their keys or parts. Give all the same.")
        _, leaves = _names_and_leaves(batch.inputs)
        real = [padding.real(leaves).cpu() for padding in self.paddings]
        for mask in real:
            if not (filled := mask.any(1)).all():
                raise LayerscopeError(f"Row {places[int(filled.int().argmin())]} is all padding.")
        pooled = _as_mask(self._mask(batch.inputs)) if self._mask else next(iter(real), None)
        return Rows(self, leaves, places, real, self._unclear if pooled is None else pooled)


def _names_and_leaves(inputs: Any) -> tuple[list[str], list[Any]]:
    named = list(named_leaves(inputs))
    return [name for name, _ in named], [leaf for _, leaf in named]


def _as_mask(mask: Any) -> Any:
    return None if mask is None else torch.as_tensor(mask).to("cpu", torch.bool)


def _is_setting(leaf: Any) -> bool:
    return leaf is None or np.isscalar(leaf) or getattr(leaf, "ndim", None) == 0


def _row_axis(leaf: Any, rows: int, time_first: bool) -> int | None:
    if not isinstance(leaf, torch.Tensor):
        is_column = type(leaf) in (list, tuple, np.ndarray) and np.ndim(leaf)
        return 0 if is_column and len(leaf) == rows else None
    axes = [axis for axis, size in enumerate(leaf.shape[:2]) if size == rows]
    return axes[-1 if time_first else 0] if axes and leaf.layout == torch.strided else None


@dataclass
class Rows:
    form: Form
    leaves: list[Any]
    places: np.ndarray  # where each row belongs in the result
    real: list[torch.Tensor]  # for each of the form's paddings, or none once it is cut off
    # The tokens that pooling takes: a mask, None for all, or the name of an unclear mask.
    pooled: Any
    is_by_token: bool = False  # Each pooled token is a row of features.

    def __len__(self) -> int:
        return len(self.places)

    @property
    def inputs(self) -> Any:
        return self.form.filled(self.leaves)

    @property
    def lengths(self) -> np.ndarray:
        """The number of real tokens, with a row for each row and a column for each padding."""
        counts = [mask.sum(1).numpy() for mask in self.real]
        return np.stack(counts, 1) if counts else np.empty((len(self), 0), int)

    @property
    def padded_rows(self) -> int:
        return int((self.lengths < [mask.shape[1] for mask in self.real]).any(1).sum())

    @property
    def shape(self) -> tuple[tuple[int, ...], ...]:
        """The shape of one row of each tensor."""
        return tuple(
            (*leaf.shape[:axis], *leaf.shape[axis + 1 :])
            for leaf, axis in zip(self.leaves, self.form.row_axes, strict=True)
            if axis is not None and isinstance(leaf, torch.Tensor)
        )

    @property
    def bytes(self) -> int:
        return sum(leaf.nbytes for leaf in self.leaves if isinstance(leaf, torch.Tensor))

    def take(self, rows: Any) -> Self:
        """A slice shares its memory with these rows, and a list of rows copies it."""

        def taken(leaf: Any, axis: int | None = 0) -> Any:
            if axis is None:
                return leaf
            if isinstance(leaf, list | tuple):
                return type(leaf)(np.array(leaf, object)[rows])
            return leaf[:, rows] if axis else leaf[rows]

        return replace(
            self,
            leaves=list(map(taken, self.leaves, self.form.row_axes)),
            places=self.places[rows],
            real=list(map(taken, self.real)),
            pooled=taken(self.pooled) if torch.is_tensor(self.pooled) else self.pooled,
        )

    def by_length(self) -> list[Self]:
        _, kinds = np.unique(self.lengths, axis=0, return_inverse=True)
        return [self.take(np.flatnonzero(kinds.ravel() == kind)) for kind in range(kinds.max() + 1)]

    def unpadded(self) -> Self:
        """The rows must all have one length."""

        def cut(leaf: torch.Tensor, real: torch.Tensor, axes: Any = (0, 1)) -> torch.Tensor:
            tokens = leaf.movedim(axes, (0, 1))[real].unflatten(0, (len(self), -1))
            return tokens.movedim((0, 1), axes).contiguous()

        leaves, pooled = list(self.leaves), self.pooled
        for at, (which, axis) in self.form.padded.items():
            leaves[at] = cut(leaves[at], self.real[which], (self.form.row_axes[at], axis))
        if self.real and torch.is_tensor(pooled) and pooled.shape == self.real[0].shape:
            pooled = cut(pooled, self.real[0])
            # With no mask, layers of another length can be pooled too, such as a decoder's.
            pooled = None if pooled.all() and not self.is_by_token else pooled
        return replace(self, leaves=leaves, real=[], pooled=pooled)


def joined(parts: Sequence[Rows]) -> Rows:
    """The parts must have one shape, and no padding."""
    first = parts[0]

    def join(leaves: Sequence[Any], axis: int | None) -> Any:
        if axis is None:
            return leaves[0]
        if isinstance(leaves[0], torch.Tensor):
            return torch.cat(list(leaves), axis)
        return [item for leaf in leaves for item in leaf]

    pooled = next((part.pooled for part in parts if part.pooled is not None), None)
    if isinstance(pooled, torch.Tensor):
        whole = torch.ones_like(pooled[:1])
        pooled = torch.cat(
            [whole.expand(len(part), -1) if part.pooled is None else part.pooled for part in parts]
        )
    columns = zip(*(part.leaves for part in parts), strict=True)
    places = np.concatenate([part.places for part in parts])
    leaves = list(map(join, columns, first.form.row_axes))
    return replace(first, leaves=leaves, places=places, pooled=pooled)
