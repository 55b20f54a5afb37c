"""Batches as people have them: finding the inputs, the labels and the padding mask."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from layerscope.capture.dataflow import tensors_in
from layerscope.errors import LayerscopeError
from layerscope.labels import read_labels

LABEL_KEYS = ("label", "labels", "target", "targets", "y")
PADDING_IS_TRUE = ("src_key_padding_mask", "key_padding_mask")
# Libraries disagree on whether these mark the padding or the real tokens.
UNCLEAR_MASKS = ("mask", "padding_mask", "pad_mask")

Forward = Callable[[nn.Module, Any], Any]


class Batch(NamedTuple):
    inputs: Any
    labels: np.ndarray | None
    rows: int


def split_labels(batch: Any, has_forward: bool = False) -> tuple[Any, Any]:
    """Return the inputs and the labels, which are None if there are none."""
    if isinstance(batch, Mapping):
        keys = [key for key in LABEL_KEYS if key in batch]
        if len(keys) > 1:
            raise LayerscopeError(f"A batch has the keys {keys}. Keep the one that is the label.")
        inputs = {key: value for key, value in batch.items() if key not in keys}
        return inputs, batch[keys[0]] if keys else None
    if not isinstance(batch, list | tuple):
        return batch, None
    if len(batch) <= 2:
        return batch[0], batch[1] if len(batch) == 2 else None
    if not has_forward:
        raise LayerscopeError(
            f"A batch has {len(batch)} parts, so its label is unclear. Yield (input, label), or "
            "put the label last and pass forward=lambda model, inputs: model(*inputs)."
        )
    return tuple(batch[:-1]), batch[-1]


def read_batch(batch: Any, has_forward: bool) -> Batch:
    inputs, labels = split_labels(batch, has_forward)
    inputs = map_leaves(inputs, _as_tensor)
    shapes = [tensor.shape for tensor in tensors_in(inputs) if tensor.ndim]
    if labels is None:
        return Batch(inputs, None, shapes[0][0] if shapes else len(inputs))
    labels = read_labels(labels, "a batch's labels")
    if shapes and not isinstance(inputs, list) and all(len(labels) not in s[:2] for s in shapes):
        raise LayerscopeError(f"A batch has {shapes[0][0]} inputs but {len(labels)} labels.")
    return Batch(inputs, labels, len(labels))


def as_inputs(images: torch.Tensor) -> torch.Tensor:
    """A model without preprocessing takes bytes scaled to 0…1, and other numbers as they are."""
    return images / 255 if images.dtype == torch.uint8 else images


def _as_tensor(value: Any) -> Any:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return torch.from_numpy(value.copy()) if is_numbers else value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` inside dicts, tuples and lists. A list of texts counts as one leaf."""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple) and not all(isinstance(item, str) for item in value):
        items = [map_leaves(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def with_rows(batch: Batch, rows: int, time_first: bool = False) -> Any:
    """Return the inputs cut down to `rows` rows, or filled up with copies of the last."""
    chosen = [min(row, batch.rows - 1) for row in range(rows)]

    def cut(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and batch.rows in value.shape[:2]:
            axes = [axis for axis, size in enumerate(value.shape[:2]) if size == batch.rows]
            return value[:, chosen] if axes[-1 if time_first else 0] else value[chosen]
        if isinstance(value, list | tuple) and len(value) == batch.rows:
            return [value[row] for row in chosen]
        return value

    return map_leaves(batch.inputs, cut)


def to_device(inputs: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    def move(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        # One number a row, such as a time step, would not survive 16 bits.
        is_signal = value.is_floating_point() and value.ndim > 1
        return value.to(device, dtype if is_signal else None)

    return map_leaves(inputs, move)


def call_model(model: nn.Module, inputs: Any) -> Any:
    """The default `forward`: dicts go in by keyword, tuples by position."""
    parameters = inspect.signature(model.forward).parameters
    if isinstance(inputs, list | tuple) and len(inputs) <= len(parameters) and tensors_in(inputs):
        return model(*inputs)
    if not isinstance(inputs, Mapping):
        return model(inputs)
    takes_any = any(item.kind is item.VAR_KEYWORD for item in parameters.values())
    named = {
        key: value
        for key, value in inputs.items()
        if key in parameters or (takes_any and isinstance(value, torch.Tensor))
    }
    if named:
        return model(**named)
    signals = [tensor for tensor in tensors_in(inputs) if tensor.ndim > 1]
    return model(signals[0] if len(signals) == 1 else inputs)


def real_tokens(model: nn.Module, inputs: Any) -> torch.Tensor | str | None:
    """Return a (rows, tokens) mask of what is not padding, or the name of an unclear mask."""
    if isinstance(inputs, list | tuple):
        inputs = dict(zip(inspect.signature(model.forward).parameters, inputs, strict=False))
    if not isinstance(inputs, Mapping):
        return None
    masks = {key: value for key, value in inputs.items() if isinstance(value, torch.Tensor)}
    if "attention_mask" in masks:
        # An additive mask has 0 for real tokens and a large negative number for padding.
        mask = masks["attention_mask"]
        return mask == 0 if mask.is_floating_point() and bool((mask < 0).any()) else mask != 0
    for key in PADDING_IS_TRUE:
        if key in masks:
            return masks[key] == 0
    return next((key for key in UNCLEAR_MASKS if key in masks), None)
