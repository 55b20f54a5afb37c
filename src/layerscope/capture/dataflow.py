"""Following tensors through a forward pass: which axis holds channels, and who reads them.

A shape cannot tell (B, C, T) from (B, T, D). The operation that made the tensor can: a convolution
puts channels second and a linear map puts them last. Views and arithmetic then carry that along.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

CHANNELS_SECOND = re.compile(r"conv(_transpose)?\dd|(batch|group|instance)_norm|.*pool[23]d")
CHANNELS_LAST = re.compile(r"linear|embedding|lstm|gru|rnn_(tanh|relu)|multi_head_attention.*")
JOINS = ("cat", "concat", "concatenate")
SUMS = ("add", "add_", "__add__", "__iadd__", "__radd__")


@dataclass(eq=False)
class Flow:
    """What is known about one tensor. Steps count the operations of the pass."""

    channel_axis: int | None = None
    known_since: int = 0
    read_at: list[int] = field(default_factory=list)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


class Dataflow(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.step = 0
        self.sums: set[frozenset[Flow]] = set()  # pairs of tensors of one shape that were added
        self.uses_batch_statistics = False
        self._flows = WeakTensorKeyDictionary()
        self._is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Our own operations are no part of the pass."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def flow(self, tensor: torch.Tensor) -> Flow:
        return self._flows.setdefault(tensor, Flow())

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._is_paused and (outputs := tensors_in(result)):
            self.step += 1
            name, inputs = getattr(func, "__name__", ""), tensors_in([args, kwargs])
            self._follow(name, args, inputs, outputs)
            if name in SUMS and len(inputs) == 2 and inputs[0].shape == inputs[1].shape:
                self.sums.add(frozenset(map(self.flow, inputs)))
            if name == "batch_norm":
                self.uses_batch_statistics |= bool(
                    (kwargs or {}).get("training", args[5:6] == (True,))
                )
        return result

    def _follow(
        self, name: str, args: Any, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> None:
        for tensor in inputs:
            self.flow(tensor).read_at.append(self.step)
        if (axis := _revealed_axis(name, args)) is not None:
            for tensor in (inputs[0], outputs[0]):
                flow = self.flow(tensor)
                if flow.channel_axis is None and tensor.is_floating_point() and tensor.ndim > 1:
                    flow.channel_axis, flow.known_since = axis % tensor.ndim, self.step
            return
        for output in outputs:
            flow = self.flow(output)
            # Inputs can disagree, as when a token-mixing branch is added to the residual stream.
            # The stream is right, and its axis was found first, so the earliest finding wins.
            for source in sorted(
                inputs, key=lambda item: (item.shape != output.shape, self.flow(item).known_since)
            ):
                known = self.flow(source)
                if flow.channel_axis is None and known.channel_axis is not None:
                    flow.channel_axis = _carried_axis(name, source, known.channel_axis, output)
                    flow.known_since = known.known_since


def _revealed_axis(name: str, args: Any) -> int | None:
    if CHANNELS_SECOND.fullmatch(name):
        return 1
    if CHANNELS_LAST.fullmatch(name):
        return -1
    if name in ("layer_norm", "rms_norm") and len(args) > 1 and len(args[1]) == 1:
        return -1
    if name in ("matmul", "addmm") and isinstance(args[-1], torch.nn.Parameter):
        return -1
    return None


def _is_view(output: torch.Tensor, source: torch.Tensor) -> bool:
    is_dense = output.layout == source.layout == torch.strided
    return is_dense and output.untyped_storage() is source.untyped_storage()


def _carried_axis(name: str, source: torch.Tensor, axis: int, output: torch.Tensor) -> int | None:
    """Return the axis of `output` that was `axis` in `source`, if that is certain."""
    same_size = [index for index, size in enumerate(output.shape) if size == source.shape[axis]]
    if _is_view(output, source):
        if output.stride() == source.stride():
            return axis
        if source.shape[axis] > 1:
            same_size = [i for i in same_size if output.stride(i) == source.stride(axis)]
    elif output.ndim == source.ndim and (axis in same_size or name in JOINS):
        return axis
    return same_size[0] if len(same_size) == 1 else None
