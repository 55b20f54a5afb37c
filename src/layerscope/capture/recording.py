"""Running a model on some rows, and pooling each wanted output as soon as it exists."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from layerscope.capture.calling import Enough
from layerscope.capture.pooling import Pooler
from layerscope.capture.rows import Rows
from layerscope.capture.tracing import Call, Key, main_part, plain_tensor
from layerscope.errors import LayerscopeError

Pooled = dict[str, torch.Tensor]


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


class Recorder(ExitStack):
    """Its hooks are in place within a `with`. No whole map outlives its layer."""

    def __init__(self, root: Call, poolers: dict[Call, Pooler], key: Key) -> None:
        super().__init__()
        self.shapes: dict[str, LayerShape] = {}
        # The mean size of each layer's values in the first pass, and their type.
        self.scales: dict[str, tuple[float, torch.dtype]] = {}
        # The layers that were pooled over padding too, since they have other positions.
        self.with_padding: dict[str, None] = {}
        self._poolers, self._key = poolers, key
        self._calls = {(call.module, call.turn): call for call in poolers}
        self._expected_turns = Counter(call.module for call in root.walk() if call.name)

    def __enter__(self) -> Self:
        for module in {call.module for call in self._poolers}:
            self.enter_context(module.register_forward_hook(self._hook))
        return self

    def record(self, run: Callable[[Any], Any], rows: Rows) -> Pooled:
        self._turns: Counter[nn.Module] = Counter()
        self._pooled: Pooled = {}
        self._rows = rows
        self._is_inferred = not rows.is_by_token and rows.form.is_inferred
        with suppress(Enough):
            run(rows.inputs)
        for call in self._poolers:
            if call.name not in self._pooled:
                raise LayerscopeError(
                    f"Layer {call.name!r} ran {self._expected_turns[call.module]} time(s) for one "
                    f"batch and {self._turns[call.module]} for another. Choose `layers` that "
                    "every input passes through."
                )
        return {call.name: self._pooled[call.name] for call in self._poolers}

    def _hook(self, module: nn.Module, args: Any, output: Any) -> None:
        call = self._calls.get((module, self._turns[module]))
        self._turns[module] += 1
        if not call or (part := main_part(output, self._key)) is None:
            return
        tensor, steps = plain_tensor(output[0] + output[1] if call.is_sum else part)
        pooler, mask = self._poolers[call], self._rows.mask_for(call.name)
        if call.is_folded and pooler.axes:
            tensor = tensor.unflatten(0, (len(self._rows), -1))
        if steps is not None:
            mask = steps & mask[:, : steps.shape[1]] if torch.is_tensor(mask) else steps
        if torch.is_tensor(mask) and self._is_inferred and not pooler.fits(tensor, mask):
            self.with_padding.update({} if mask.all() else {call.name: None})
            mask = None
        self._keep(pooler, tensor, pooler(tensor, mask))
        if len(self._pooled) == len(self._poolers):
            raise Enough

    def _keep(self, pooler: Pooler, output: torch.Tensor, pooled: torch.Tensor) -> None:
        layer, (count, width) = pooler.layer, pooled.shape
        if pooler.pool != "tokens" and count != len(self._rows):
            raise LayerscopeError(
                f"Layer {layer!r} gave {count} rows after pooling for a batch of "
                f"{len(self._rows)}. Check `pool` and `layout`."
            )
        if layer not in self.shapes:
            self.shapes[layer] = LayerShape(tuple(output.shape), pooler.axes, width)
            self.scales[layer] = float(output.abs().mean(dtype=pooled.dtype)), output.dtype
        if width != self.shapes[layer].width:
            raise LayerscopeError(
                f"Layer {layer!r} gave {self.shapes[layer].width} features for one batch and "
                f"{width} for another. Use pool='mean', or inputs of one size."
            )
        self._pooled[layer] = pooled
