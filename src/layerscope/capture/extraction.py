"""The pooled outputs of a model's layers, and the labels, from one pass over the data."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from layerscope.capture.batches import (
    Batch,
    Forward,
    call_model,
    read_batch,
    real_tokens,
    to_device,
)
from layerscope.capture.layers import default_layers, named_layers
from layerscope.capture.pooling import Pooler, check_pool, make_poolers
from layerscope.capture.state import borrowed, input_dtype, unwrap
from layerscope.capture.storage import RowStore
from layerscope.capture.tracing import Call, main_tensor, trace
from layerscope.console import duration, progress, say
from layerscope.errors import LayerscopeError
from layerscope.options import Options

SECONDS_WORTH_A_WARNING = 20


class LayerShape(NamedTuple):
    """A layer's output in the first batch, what its axes are, and its width after pooling."""

    output: tuple[int, ...]
    axes: str
    width: int

    def __str__(self) -> str:
        letters = self.axes or "?" * len(self.output)
        sizes = [
            "B" if letter == "B" else f"{letter}={size}".removeprefix("?=")
            for letter, size in zip(letters, self.output, strict=False)
        ]
        return f"({', '.join(sizes)}) -> {self.width}"


@dataclass
class Captured:
    features: dict[str, Any]  # {layer: (rows, width)}, in depth order
    labels: Any  # an array, or None if the batches have no labels
    shapes: dict[str, LayerShape]


def capture(
    model: nn.Module,
    batches: Iterable[Any],
    options: Options,
    keep_on_gpu: bool = False,
    on_first_batch: Callable[[dict[str, LayerShape]], None] | None = None,
) -> Captured:
    """Run `model` over `batches` and leave it as it was.

    Features are NumPy arrays; with `keep_on_gpu`, those that fit there stay torch tensors.
    `on_first_batch` can show the shapes, or refuse them, before the long part begins.
    """
    layers, forward, output = options.layers, options.forward, options.output
    check_pool(options.pool)
    model = unwrap(model)
    # Not `len`: generators have none, and that of a DataLoader over a stream raises.
    batch_count = length_hint(batches) or None
    remaining = (read_batch(batch, forward is not None) for batch in batches)
    remaining = (batch for batch in remaining if batch.rows)
    if (first := next(remaining, None)) is None:
        raise LayerscopeError("The data has no rows.")
    with borrowed(model, options.device) as target, ExitStack() as stack:
        prepare = partial(to_device, device=target, dtype=input_dtype(model))
        run = partial(_run, forward or call_model, model)
        root = trace(model, lambda inputs: run(prepare(inputs)), first, output)
        patterns = [layers] if isinstance(layers, str) else layers
        calls = default_layers(root) if patterns is None else named_layers(root, patterns)
        poolers = make_poolers(
            calls, options.pool, options.layout, options.skip_tokens, may_drop=layers is None
        )
        recorder = _Recorder(root, poolers, output)
        for module in {call.module for call in poolers}:
            stack.enter_context(module.register_forward_hook(recorder.hook))
        gpu = target if keep_on_gpu and target.type == "cuda" else None
        store = stack.enter_context(closing(RowStore(options.memory_budget, gpu)))
        advance = stack.enter_context(progress("Extracting features", batch_count))
        labels: list[Any] = []
        for batch in chain([first], remaining):
            started = time.monotonic()
            inputs = prepare(batch.inputs)
            real = options.mask(inputs) if options.mask else real_tokens(model, inputs)
            pooled = recorder.record(partial(run, inputs), batch, real)
            if not labels:
                store.check_room(pooled, (batch_count or 1) * batch.rows)
                if on_first_batch:
                    on_first_batch({layer: recorder.shapes[layer] for layer in pooled})
            # The second batch is the first that does not pay for warming up.
            if len(labels) == 1 and batch_count:
                _announce((time.monotonic() - started) * batch_count)
            store.append(pooled)
            labels.append(batch.labels)
            advance(1)
        if len({np.shape(each)[1:] for each in labels}) > 1:
            raise LayerscopeError(
                "The batches' labels differ in shape. Give one class for each row."
            )
        joined = None if first.labels is None else np.concatenate(labels)
        return Captured(store.arrays(), joined, recorder.shapes)


def _announce(seconds: float) -> None:
    if seconds > SECONDS_WORTH_A_WARNING:
        say(f"Extracting these features will take about {duration(seconds)}.")


def _run(forward: Forward, model: nn.Module, inputs: Any) -> None:
    try:
        forward(model, inputs)
    except Exception as error:
        if forward is call_model and not isinstance(error, LayerscopeError):
            error.add_note(
                "layerscope called the model on a batch without its labels. "
                "To call it in another way, pass forward=lambda model, inputs: ..."
            )
        raise


class _Recorder:
    """Pools each output inside its hook, so that no whole map outlives its layer."""

    def __init__(self, root: Call, poolers: dict[Call, Pooler], key: str | int | None) -> None:
        self.shapes: dict[str, LayerShape] = {}
        self._calls = list(poolers)
        self._poolers = {(call.module, call.turn): pooler for call, pooler in poolers.items()}
        self._expected_turns = Counter(call.module for call in root.walk() if call.name)
        self._key = key
        self._turns: Counter[nn.Module] = Counter()
        self._pooled: dict[str, torch.Tensor] = {}
        self._real: torch.Tensor | str | None = None

    def hook(self, module: nn.Module, args: Any, output: Any) -> None:
        pooler = self._poolers.get((module, self._turns[module]))
        self._turns[module] += 1
        if pooler and (tensor := main_tensor(output, self._key)) is not None:
            rows = self._pooled[pooler.layer] = pooler(tensor.detach(), self._real)
            shape = LayerShape(tuple(tensor.shape), pooler.axes, rows.shape[1])
            self.shapes.setdefault(pooler.layer, shape)

    def record(
        self, run: Callable[[], None], batch: Batch, real: torch.Tensor | str | None
    ) -> dict[str, torch.Tensor]:
        self._turns, self._pooled, self._real = Counter(), {}, real
        run()
        for call in self._calls:
            turns, expected = self._turns[call.module], self._expected_turns[call.module]
            if turns != expected or call.name not in self._pooled:
                raise LayerscopeError(
                    f"Layer {call.name!r} ran {expected} time(s) for one batch and {turns} for "
                    "another. Choose `layers` that every input passes through."
                )
            rows, width = self._pooled[call.name].shape
            if rows != batch.rows:
                raise LayerscopeError(
                    f"Layer {call.name!r} gave {rows} rows after pooling for a batch of "
                    f"{batch.rows}. Check `pool` and `layout`."
                )
            if width != self.shapes[call.name].width:
                raise LayerscopeError(
                    f"Layer {call.name!r} gave {self.shapes[call.name].width} features for one "
                    f"batch and {width} for another. Use pool='mean', or inputs of one size."
                )
        return {call.name: self._pooled[call.name] for call in self._calls}
