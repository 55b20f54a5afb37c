"""Stacking samples into a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from layerscope.capture.batches import LABEL_KEYS
from layerscope.capture.calling import ONLY_INPUT
from layerscope.capture.padding import MASK
from layerscope.errors import LayerscopeError
from layerscope.probes.targets import IGNORED


def collate(samples: list[Any]) -> Any:
    """Like torch's, but a list of numbers is a tensor, and tokenised texts are padded."""
    try:
        samples = [_with_tensors(sample) for sample in samples]
        is_tokenised = isinstance(samples[0], Mapping) and "input_ids" in samples[0]
        return _padded(samples) if is_tokenised else default_collate(samples)
    except (RuntimeError, TypeError) as error:
        raise LayerscopeError(
            f"The samples do not stack into a batch ({error}). Give the data set a transform "
            "to tensors of one size, or pass a DataLoader with a `collate_fn`."
        ) from error


def padded(sequences: list[Any]) -> Any:
    """Each is a tensor with time first, or a dict of those."""
    sequences = [_with_tensors(each) for each in sequences]
    try:
        return _padded(
            [each if isinstance(each, Mapping) else {ONLY_INPUT: each} for each in sequences]
        )
    except RuntimeError as error:
        raise LayerscopeError(
            f"What `preprocess` returns cannot be padded into a batch ({error}). Return one row "
            "with no batch axis, of which only the first axis, time, differs between rows."
        ) from error


def _padded(samples: list[Mapping[str, Any]]) -> dict[str, Any]:
    batch: dict[str, Any] = {}
    for key in samples[0]:
        values = [sample[key] for sample in samples]
        if isinstance(values[0], tuple | str) and key not in LABEL_KEYS:
            continue  # Such as the text that was tokenised.
        if not getattr(values[0], "ndim", 0):
            batch[key] = default_collate(values)
            continue
        values = list(map(torch.as_tensor, values))
        batch[key] = pad_sequence(values, True, IGNORED if key in LABEL_KEYS else 0)
        mask = f"decoder_{MASK}" if key.startswith("decoder_") else MASK
        # Every batch gets the mask, since all must have the same keys.
        if key in ("input_ids", "decoder_input_ids", ONLY_INPUT) and mask not in samples[0]:
            batch[mask] = pad_sequence(
                [torch.ones(len(each), dtype=torch.long) for each in values], True
            )
    return batch


def _with_tensors(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tensors(item) for key, item in value.items()}
    if isinstance(value, list) and value and all(isinstance(n, int | float) for n in value):
        return torch.tensor(value)
    if isinstance(value, list | tuple):
        return tuple(map(_with_tensors, value))
    # torch warns about read-only arrays, such as rows of a memory map.
    return value.copy() if isinstance(value, np.ndarray) else value
