"""From a source's texts, words, images or recordings to the inputs of a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch

from layerscope.capture.batches import Batch, as_inputs
from layerscope.capture.collating import collate, padded
from layerscope.capture.dataflow import tensors_in
from layerscope.capture.hub import OwnProcessor, is_hugging_face, part_for
from layerscope.capture.loading import LoadedModel
from layerscope.capture.tokenising import Tokenizer
from layerscope.datasets.audio import USUAL_RATE, read_audio
from layerscope.datasets.columns import AUDIO, IMAGES, TEXT, WORDS
from layerscope.datasets.images import as_picture, read_image
from layerscope.datasets.source import TOKENS, Source, Split
from layerscope.datasets.sources import check_size
from layerscope.errors import LayerscopeError
from layerscope.numerics.backend import thread_limit
from layerscope.probes.targets import IGNORED


class Reader:
    """`item` reads one row, in any thread. `batch` joins items, in the caller's."""

    def __init__(self, model: LoadedModel, source: Source) -> None:
        self._source, self._kind = source, source.kind
        preprocess = model.preprocess
        if preprocess is None and self._kind != IMAGES and model.finds_processor:
            preprocess = OwnProcessor.of(model.network)
        self._library: Any = None
        self._function: Callable[[Any], Any] | None = None
        if isinstance(preprocess, OwnProcessor) or is_hugging_face(preprocess):
            self._library = part_for(preprocess, self._kind)
        else:
            self._function = preprocess
        self._is_fixed = model.has_fixed_preprocess
        if self._is_fixed and self._function and self._kind != IMAGES:
            raise LayerscopeError(f"The model reads images, and {source.name} holds {self._kind}.")
        reads_text = self._library is not None and self._kind in (TEXT, WORDS)
        self._tokenizer = Tokenizer(self._library, model.network) if reads_text else None
        if source.target == TOKENS and not self._tokenizer:
            raise LayerscopeError("A label for each word needs a Hugging Face tokenizer.")
        self._cut: set[tuple[int, int]] = set()

    def notes(self) -> list[str]:
        if not self._cut:
            return []
        if self._tokenizer:
            return [f"{len(self._cut):,} text(s) were cut to {self._tokenizer.limit:,} tokens."]
        seconds = _most_samples(self._library) / self._library.sampling_rate
        return [f"{len(self._cut):,} recording(s) were cut to {seconds:g} seconds."]

    def row_bytes(self, split: Split) -> int:
        inputs = self.batch(split, split.rows[:1]).inputs
        return sum(tensor.nbytes for tensor in tensors_in(inputs))

    def batches(self, split: Split, parts: Sequence[np.ndarray]) -> Iterator[Batch]:
        """The next batch's files are decoded while the model runs on this one."""
        if self._kind in (TEXT, WORDS) or self._are_ready(split):
            yield from (self.batch(split, rows) for rows in parts)
            return
        pool = ThreadPoolExecutor(thread_limit())
        try:
            started = (pool.map(lambda row: self._item(split, row), rows) for rows in parts)
            coming = next(started, ())
            for rows in parts:
                items, coming = list(coming), next(started, ())
                yield self._joined(split, rows, items)
        finally:
            pool.shutdown(cancel_futures=True)

    def batch(self, split: Split, rows: np.ndarray) -> Batch:
        if self._are_ready(split):
            pixels = torch.from_numpy(np.ascontiguousarray(split.inputs[rows]))
            return Batch(as_inputs(pixels), self._labels(split, rows), len(rows))
        return self._joined(split, rows, [self._item(split, row) for row in rows])

    def _are_ready(self, split: Split) -> bool:
        is_raw = self._library is None and self._function is None
        return is_raw and split.inputs.dtype != object and not split.size

    def _labels(self, split: Split, rows: np.ndarray) -> np.ndarray | None:
        return split.labels[rows] if self._source.target else None

    def _item(self, split: Split, row: int) -> Any:
        if self._kind == AUDIO:
            return self._recording(split, row)
        if self._kind != IMAGES:
            return split.inputs[row]
        if self._library is not None:
            return _only_row(self._library(images=self._picture(split, row), return_tensors="pt"))
        if not self._function:
            return split.pixels(row)
        picture = self._picture(split, row)
        return self._function(picture) if self._is_fixed else picture

    def _joined(self, split: Split, rows: np.ndarray, items: list[Any]) -> Batch:
        labels = self._labels(split, rows)
        if self._tokenizer:
            batch, are_cut = self._tokenizer.batch(items)
            self._cut.update((id(split), row) for row in rows[are_cut].tolist())
            if self._source.target == TOKENS:
                labels = _of_tokens(split.labels[rows], batch.word_places)
            return batch._replace(labels=labels)
        if self._function and not self._is_fixed:
            # In one thread, so that its random draws keep their order.
            items = list(map(self._function, items))
        elif self._kind in (TEXT, WORDS):
            return Batch(list(map(split.text, rows)), labels, len(rows))
        elif self._kind == IMAGES and isinstance(items[0], np.ndarray):
            for row, image in zip(rows, items, strict=True):
                check_size(split.inputs[row], image.shape, self._first_shape)
            return Batch(
                as_inputs(torch.from_numpy(np.stack(items)).contiguous()), labels, len(rows)
            )
        return Batch(collate(items) if self._kind == IMAGES else padded(items), labels, len(rows))

    @cached_property
    def _first_shape(self) -> tuple[int, ...]:
        return self._source.train.pixels(self._source.train.rows[0]).shape

    def _recording(self, split: Split, row: int) -> Any:
        rate = getattr(self._library, "sampling_rate", USUAL_RATE)
        wave = read_audio(split.inputs[row], rate)
        if self._library is None:
            return torch.from_numpy(wave)
        if len(wave) > _most_samples(self._library):
            self._cut.add((id(split), int(row)))
        return _only_row(
            self._library(wave, sampling_rate=rate, return_attention_mask=True, return_tensors="pt")
        )

    def _picture(self, split: Split, row: int) -> Any:
        name = self._source.name
        if split.has_files and not split.size:
            return read_image(split.inputs[row], bits=split.decoding.bits)
        pixels = split.pixels(row)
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


def _most_samples(extractor: Any) -> float:
    """Whisper's extractor counts samples, and AST's counts frames of 10 ms."""
    frames = getattr(extractor, "max_length", None) or np.inf
    return getattr(extractor, "n_samples", frames * extractor.sampling_rate / 100)


def _only_row(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[0] for name, values in batch.items()}


def _of_tokens(tags: np.ndarray, places: Any) -> np.ndarray:
    """The place −1, of a token that starts no word, finds the mark that is put last."""
    return np.stack([np.append(own, IGNORED)[at] for own, at in zip(tags, places, strict=True)])
