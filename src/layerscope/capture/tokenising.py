"""Texts as token ids, and which token starts each word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from layerscope.capture.batches import Batch
from layerscope.capture.padding import MASK
from layerscope.errors import LayerscopeError

# A tokenizer that knows no limit states a huge one.
NO_LIMIT = 10**9


class Tokenizer:
    def __init__(self, tokenizer: Any, model: nn.Module) -> None:
        self._tokenizer = tokenizer
        config = getattr(model, "config", None)
        config = getattr(config, "text_config", config)
        limits = tokenizer.model_max_length, getattr(config, "max_position_embeddings", None)
        for name, table in model.named_modules():
            # RoBERTa's positions start after its padding's.
            if name.endswith("position_embeddings") and getattr(table, "padding_idx", None):
                limits = limits[0], len(table.weight) - table.padding_idx - 1
        self.limit = int(min(NO_LIMIT, *(limit for limit in limits if limit and limit > 0)))
        # SigLIP reads no mask, and was trained on texts that are padded to its full length.
        self._is_fixed = MASK not in tokenizer.model_input_names and self.limit < NO_LIMIT

    def batch(self, items: Sequence[str | list[str]]) -> tuple[Batch, np.ndarray]:
        """Return the batch without its labels, and which of its texts were cut."""
        has_words = not isinstance(items[0], str)
        if has_words and not self._tokenizer.is_fast:
            raise LayerscopeError("Words are aligned by a fast tokenizer, and this model has none.")
        texts = [item if isinstance(item, str) else " ".join(item) for item in items]
        options: dict[str, Any] = {"return_offsets_mapping": True} if has_words else {}
        encoded = dict(self._tokenizer(texts, verbose=False, **options))
        are_cut = np.array([len(ids) > self.limit for ids in encoded["input_ids"]])
        if self._is_fixed or are_cut.any():
            padding = "max_length" if self._is_fixed else False
            options |= {"truncation": True, "max_length": self.limit, "padding": padding}
            encoded = dict(self._tokenizer(texts, **options))
        spans = encoded.pop("offset_mapping", None)
        encoded[MASK] = [[1] * len(ids) for ids in encoded["input_ids"]]
        pads = self._tokenizer.pad_token_id, self._tokenizer.eos_token_id, 0
        fills = {"input_ids": next(token for token in pads if token is not None)}
        inputs = {name: _filled(rows, fills.get(name, 0)) for name, rows in encoded.items()}
        if self._is_fixed:
            del inputs[MASK]
        batch = Batch(
            {name: torch.from_numpy(ids) for name, ids in inputs.items()}, None, len(items)
        )
        if spans is not None:
            pieces = map(self._tokenizer.convert_ids_to_tokens, encoded["input_ids"])
            places = _filled(list(map(_word_places, items, spans, pieces)), -1)
            words = [
                np.array([*own, ""], object)[at] for own, at in zip(items, places, strict=True)
            ]
            batch = batch._replace(words=np.stack(words), word_places=places)
        return batch, are_cut


def _filled(rows: Sequence[Any], fill: int) -> np.ndarray:
    array = np.full((len(rows), max(map(len, rows))), fill, np.int64)
    for filled, row in zip(array, rows, strict=True):
        filled[: len(row)] = row
    return array


def _word_places(words: Sequence[str], spans: Sequence[Any], pieces: Sequence[str]) -> np.ndarray:
    """Return, for each token, the place of the word whose first piece it is, or else −1."""
    lengths = np.array([len(word) for word in words])
    ends = np.cumsum(lengths + 1) - 1
    first, last = np.array(spans, int).reshape(-1, 2).T
    places = np.minimum(ends.searchsorted(last), len(words) - 1)
    # Special tokens span nothing. A lone space ends before its word, or is SentencePiece's.
    is_text = (last > first) & (last > (ends - lengths)[places]) & (np.array(pieces) != "▁")
    starting = np.flatnonzero(is_text)[np.unique(places[is_text], return_index=True)[1]]
    result = np.full(len(places), -1)
    result[starting] = places[starting]
    return result
