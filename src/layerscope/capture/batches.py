"""Batches as people have them: finding the inputs and the labels."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from layerscope.capture.dataflow import tensors_in
from layerscope.errors import LayerscopeError
from layerscope.labels import read_labels

LABEL_KEYS = ("label", "labels", "target", "targets", "y")


class Batch(NamedTuple):
    inputs: Any
    labels: np.ndarray | None
    rows: int
    # For texts that came as words, (rows, tokens): the word that starts at each token, and its
    # place in its text. Tokens that start no word have the place −1.
    words: np.ndarray | None = None
    word_places: np.ndarray | None = None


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
    if isinstance(batch, Batch):
        return batch
    inputs, labels = split_labels(batch, has_forward)
    inputs = map_leaves(inputs, _as_tensor)
    tensors = [tensor for tensor in tensors_in(inputs) if tensor.ndim]
    if labels is None:
        return Batch(inputs, None, len(tensors[0] if tensors else inputs))
    labels = read_labels(labels, "a batch's labels")
    fits = any(_has_rows(tensor, len(labels)) for tensor in tensors)
    if tensors and not fits and not isinstance(inputs, list | PackedSequence):
        raise LayerscopeError(f"A batch has {len(tensors[0])} inputs but {len(labels)} labels.")
    return Batch(inputs, labels, len(labels))


def _has_rows(tensor: torch.Tensor, rows: int) -> bool:
    """A batch of graphs has its rows only in the vector that gives each node's graph."""
    is_index = tensor.ndim == 1 and tensor.dtype == torch.int64 and len(tensor) > 0
    return rows in tensor.shape[:2] or (is_index and int(tensor[-1]) == rows - 1)


def as_inputs(images: torch.Tensor) -> torch.Tensor:
    """A model without preprocessing takes bytes scaled to 0…1, and other numbers as they are."""
    return images / 255 if images.dtype == torch.uint8 else images


def _as_tensor(value: Any) -> Any:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return torch.from_numpy(value.copy()) if is_numbers else value


def _is_nested(value: Any) -> bool:
    """A list of texts is one leaf, and so is a packed sequence."""
    is_list = isinstance(value, list | tuple) and not isinstance(value, PackedSequence)
    return is_list and not all(isinstance(item, str) for item in value)


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` inside dicts, tuples and lists."""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if _is_nested(value):
        items = [map_leaves(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def named_leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves in the order of `map_leaves`, each with the nearest key above it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_leaves(item, str(key))
    elif _is_nested(value):
        for item in value:
            yield from named_leaves(item, name)
    else:
        yield name, value


def to_device(inputs: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    def move(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value.to(device) if isinstance(value, PackedSequence) else value  # type: ignore[arg-type]
        # One number a row, such as a time step, would not survive 16 bits.
        is_signal = value.is_floating_point() and value.ndim > 1
        return value.to(device, dtype if is_signal else None)

    return map_leaves(inputs, move)
