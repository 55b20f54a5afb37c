"""The inputs of some rows, which can be chosen, joined, and freed of their padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from layerscope.capture.batches import Batch, map_leaves, named_leaves
from layerscope.capture.calling import input_names
from layerscope.capture.padding import (
    DECODER,
    MASK,
    PER_TOKEN,
    Padding,
    find_padding,
    is_filled,
    unclear_mask,
    under_mask,
)
from layerscope.errors import LayerscopeError
from layerscope.options import Options


class Form:
    """Where each leaf of a batch has its rows and its padded tokens. All batches share one."""

    def __init__(self, model: nn.Module, batch: Batch, options: Options, time_first: bool) -> None:
        leaves = _leaves(batch.inputs)
        names = input_names(model, batch.inputs, options.forward)
        self.template, self._mask = map_leaves(batch.inputs, lambda _: None), options.mask
        self.row_axes = [_row_axis(leaf, batch.rows, time_first) for leaf in leaves]
        # Anything else may tie the rows together, as the edges of a batch of graphs do.
        self.is_divisible = all(
            axis is not None or _is_setting(leaf)
            for leaf, axis in zip(leaves, self.row_axes, strict=True)
        )
        paddings = find_padding(model, names, leaves)
        self._unclear = None if self._mask or paddings else unclear_mask(names)
        if self._mask and self._mask(batch.inputs) is None:
            paddings = []
        elif self._mask and not (paddings and paddings[0].is_stated):
            paddings = [self._under_mask(names, leaves)]
        self.paddings = [each for each in paddings if len(each.real(leaves)) == batch.rows]
        self.is_inferred = not all(padding.is_stated for padding in self.paddings)
        # For each leaf that is padded: which padding it has, and along which axis.
        self.padded: dict[int, tuple[int, int]] = {}
        for which, padding in enumerate(self.paddings):
            real = padding.real(leaves)
            axes = {
                at: axis
                for at, axis in self._token_axes(leaves, real).items()
                if not any(later.is_for(names[at]) for later in self.paddings[which + 1 :])
                and padding.is_for(names[at])
            }
            first = next((at for at in axes if not _is_mask(names[at])), None)
            # Any other input may be as wide as the mask by chance.
            for at, axis in axes.items():
                is_known = at == first or any(part in names[at] for part in PER_TOKEN)
                if is_known or is_filled(self._tokens(leaves, at, axis), real):
                    self.padded[at] = which, axis
        # A mask may also be for tokens that only the model makes, such as an image's patches.
        self.is_cuttable = any(not _is_mask(names[at]) for at in self.padded)

    def _token_axes(self, leaves: Sequence[Any], real: torch.Tensor) -> dict[int, int]:
        """Return the first axis of each leaf that is as long as the mask."""
        return {
            at: axis
            for at, (leaf, rows) in enumerate(zip(leaves, self.row_axes, strict=True))
            if torch.is_tensor(leaf) and rows is not None and leaf.ndim <= 3
            for axis in reversed(range(leaf.ndim))
            if axis != rows and (leaf.shape[rows], leaf.shape[axis]) == real.shape
        }

    def _tokens(self, leaves: Sequence[Any], at: int, axis: int) -> torch.Tensor:
        return leaves[at].movedim((self.row_axes[at], axis), (0, 1))

    def _under_mask(self, names: Sequence[str], first_leaves: Sequence[Any]) -> Padding:
        def chosen(leaves: Sequence[Any]) -> torch.Tensor:
            assert self._mask
            return _as_mask(self._mask(self.filled(leaves)))

        axes = self._token_axes(first_leaves, chosen(first_leaves))
        main = next((each for each in axes.items() if not _is_mask(names[each[0]])), None)
        return under_mask(chosen, lambda leaves: main and self._tokens(leaves, *main))

    def filled(self, leaves: Sequence[Any]) -> Any:
        remaining = iter(leaves)
        return map_leaves(self.template, lambda _: next(remaining))

    def rows(self, batch: Batch, places: np.ndarray) -> "Rows":
        if map_leaves(batch.inputs, lambda _: None) != self.template:
            raise LayerscopeError("The batches differ in their keys or parts. Give all the same.")
        leaves = _leaves(batch.inputs)
        real = [padding.real(leaves).cpu() for padding in self.paddings]
        for mask in real:
            if not (filled := mask.any(1)).all():
                raise LayerscopeError(f"Row {places[int(filled.int().argmin())]} is all padding.")
        pooled = _as_mask(self._mask(batch.inputs)) if self._mask else next(iter(real), None)
        return Rows(self, leaves, places, real, self._unclear if pooled is None else pooled)


def _leaves(inputs: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves(inputs)]


def _is_mask(name: str) -> bool:
    return name.endswith("mask") or MASK in name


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

    def mask_for(self, layer: str) -> Any:
        """Another sequence's padding is for the layers that are named after it."""
        for which, padding in enumerate(self.form.paddings):
            if which and padding.prefix and padding.prefix.rstrip("_") in layer:
                return self.real[which] if self.real else None
            if not which and padding.prefix == DECODER and "encoder" in layer.split("."):
                return None
        return self.pooled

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
