"""The pooled outputs of a model's layers, and the labels, from one pass over the data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any

import numpy as np
import torch
from torch import nn

from layerscope.capture.batches import Batch, read_batch
from layerscope.capture.feeds import Feed
from layerscope.capture.planning import Plan, make_plan
from layerscope.capture.pooling import check_pool
from layerscope.capture.recording import LayerShape, Pooled, Recorder
from layerscope.capture.rows import Rows, joined
from layerscope.capture.state import borrowed, unwrap
from layerscope.capture.storage import RowStore
from layerscope.capture.tokens import About, described, first_tokens
from layerscope.console import progress
from layerscope.errors import LayerscopeError
from layerscope.options import Options

# Rows wait for others of their length until this much input has been read.
WAITING_BYTES = 20e6

PADDING_STAYED = "Padding could not be cut from the inputs. It is left out of the pooling"
BUT_IN = ", but for these layers, whose positions are not the input's: {}."

Shapes = dict[str, LayerShape]


@dataclass
class Captured:
    features: dict[str, Any]  # {layer: (rows, width)}, in depth order
    about: About
    notes: list[str]

    @property
    def labels(self) -> Any:
        return self.about.labels


def capture(
    model: nn.Module,
    feeds: Sequence[Feed],
    options: Options,
    keep_on_gpu: bool = False,
    on_first_batch: Callable[[Shapes], None] | None = None,
) -> list[Captured]:
    """Run `model` over each feed and leave it as it was.

    Features are NumPy arrays; with `keep_on_gpu`, those that fit there stay torch tensors.
    `on_first_batch` can show the shapes, or refuse them, before the long part begins.
    """
    check_pool(options.pool)
    model = unwrap(model)
    passes = [_Pass(data, options) for data in feeds]
    with borrowed(model, options.device) as device:
        plan = make_plan(model, passes[0].first_batch(), options, device)
        gpu = device if keep_on_gpu and device.type == "cuda" else None
        with plan.recorder() as recorder:
            return [
                each.run(plan, recorder, gpu, on_first_batch if each is passes[0] else None)
                for each in passes
            ]


class _Pass:
    """One feed's way through the model."""

    def __init__(self, feed: Feed, options: Options) -> None:
        self._feed, self._options = feed, options
        self._described: list[About] = []
        self._notes: list[str] = []
        self._padded_rows = self._rows_read = 0
        # Sequences come in a random order, so that the first tokens are a sample of all.
        samples_tokens = options.pool == "tokens" and feed.max_rows and feed.load
        self._most_tokens = feed.max_rows if samples_tokens else None
        self._start(shuffled=bool(self._most_tokens))

    def _start(self, shuffled: bool) -> None:
        self._order, self._batches = None, self._feed.batches
        if shuffled:
            self._order, self._batches = self._feed.shuffled(self._options.seed)
        self._first: Batch | None = None

    def first_batch(self) -> Batch:
        if self._first is None:
            has_forward = self._options.forward is not None
            read = (read_batch(batch, has_forward) for batch in self._batches)
            self._later = (batch for batch in read if batch.rows)
            self._first = next(self._later, None)
        if self._first is None:
            raise LayerscopeError("The data has no rows.")
        return self._first

    def run(
        self,
        plan: Plan,
        recorder: Recorder,
        gpu: torch.device | None,
        on_first_batch: Callable[[Shapes], None] | None,
    ) -> Captured:
        if plan.batching == "shuffled":
            self._notes.append(_batch_statistics_note(self._feed, self._options.seed))
            if self._feed.load:
                self._start(shuffled=True)
        first = self.first_batch()
        # Not `len`: generators have none, and that of a DataLoader over a stream raises.
        total = length_hint(self._batches) * first.rows
        total = total if self._feed.rows is None else len(self._feed.rows)
        sources: list[np.ndarray] = []
        with (
            closing(RowStore(self._options.memory_budget, gpu)) as store,
            progress("Extracting features", self._most_tokens or total or None) as advance,
        ):
            for rows, pooled in self._pooled(plan, recorder):
                counts = rows.pooled.sum(1).numpy() if rows.is_by_token else 1
                sources.append(np.repeat(rows.places, counts))
                if len(sources) == 1:
                    expected = (total or len(rows)) * len(sources[0]) // len(rows)
                    store.check_room(pooled, min(expected, self._most_tokens or expected))
                    if on_first_batch:
                        on_first_batch({layer: recorder.shapes[layer] for layer in pooled})
                store.append(pooled)
                advance(len(sources[-1]) if self._most_tokens else len(rows))
            about = self._about()
            features = store.arrays(np.argsort(np.concatenate(sources), kind="stable"))
        if self._padded_rows:
            others = ", ".join(recorder.with_padding)
            self._notes.append(PADDING_STAYED + (BUT_IN.format(others) if others else "."))
        return Captured(features, about, list(dict.fromkeys([*plan.notes, *self._notes])))

    def _about(self) -> About:
        if len({np.shape(each.labels)[1:] for each in self._described}) > 1:
            raise LayerscopeError(
                "The batches' labels differ in shape. Give one class for each row, or pass "
                "pool='tokens' for a label on each token."
            )
        parts = zip(*self._described, strict=True)
        columns: Any = [None if part[0] is None else np.concatenate(part) for part in parts]
        if not len(columns[0]):
            raise LayerscopeError("No token has a label other than −100.")
        order = np.argsort(columns[0], kind="stable")
        return About._make(column if column is None else column[order] for column in columns)

    def _rows(self, plan: Plan) -> Iterator[Rows]:
        form, tokens = plan.form(self.first_batch()), 0
        for batch in chain([self.first_batch()], self._later):
            places = np.arange(self._rows_read, self._rows_read + batch.rows)
            self._rows_read += batch.rows
            rows = plan.rows(batch, form, places if self._order is None else self._order[places])
            rows = first_tokens(rows, self._most_tokens - tokens) if self._most_tokens else rows
            self._described.append(described(batch, rows))
            self._notes += [each.note for each in form.paddings if each.note and rows.padded_rows]
            if rows.is_by_token and plan.batching in ("together", "alone"):
                rows = rows.take(np.flatnonzero(rows.pooled.any(1).numpy()))
            if len(rows):
                yield rows
            tokens += len(self._described[-1].rows)
            if tokens == self._most_tokens:
                self._notes.append(
                    f"Sequences were drawn at random until they had {tokens:,} tokens to probe "
                    f"(max_rows, seed {self._options.seed})."
                )
                return

    def _pooled(self, plan: Plan, recorder: Recorder) -> Iterator[tuple[Rows, Pooled]]:
        def in_parts(rows: Rows) -> Iterator[tuple[Rows, Pooled]]:
            parts = -(-len(rows) // plan.most_rows(rows))
            for part in range(parts):
                taken = slice(part * len(rows) // parts, (part + 1) * len(rows) // parts)
                some = rows.take(taken) if parts > 1 else rows
                yield some, recorder.record(plan.run, some)

        for group, unpadded in _by_length(self._rows(plan), plan, self.first_batch().rows):
            if unpadded:
                try:
                    results = list(in_parts(unpadded))
                except Exception as error:
                    # The model may need a fixed length, or a least one.
                    has_padding = any(rows.padded_rows for rows in group)
                    if isinstance(error, torch.OutOfMemoryError) or not has_padding:
                        raise
                else:
                    yield from results
                    continue
            for rows in group:
                self._padded_rows += rows.padded_rows
                yield from in_parts(rows)


def _by_length(
    batches: Iterable[Rows], plan: Plan, most: int
) -> Iterator[tuple[list[Rows], Rows | None]]:
    """Gather up to `most` rows of one length. Yield them as they came, and joined unpadded."""
    waiting: dict[Any, list[tuple[Rows, Rows]]] = defaultdict(list)

    def gathered(shape: Any) -> tuple[list[Rows], Rows]:
        padded, unpadded = zip(*waiting.pop(shape), strict=True)
        return list(padded), joined(unpadded)

    held = 0
    for batch in batches:
        if not (batch.real and plan.cuts_padding):
            yield [batch], None
            continue
        for rows in batch.by_length():
            unpadded = rows.unpadded()
            shape = unpadded.shape, tuple(rows.lengths[0])
            if sum(len(earlier) for earlier, _ in waiting[shape]) + len(rows) > max(
                most, len(rows)
            ):
                yield gathered(shape)
            waiting[shape].append((rows, unpadded))
        held += batch.bytes
        if held > WAITING_BYTES:
            yield from map(gathered, list(waiting))
            held = 0
    yield from map(gathered, list(waiting))


def _batch_statistics_note(feed: Feed, seed: int) -> str:
    how = f"batches drawn at random (seed {seed})" if feed.load else "the batches as they came"
    return (
        "The model normalises by its batch even in eval mode, so a row's features depend on the "
        f"others. They come from {how}."
    )
