"""A trial pass over a few rows, which records every call of every module."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from layerscope.capture.dataflow import Dataflow, Flow, tensors_in

ROOT_NAME = "output"
MAIN_OUTPUT_KEYS = ("last_hidden_state", "logits", "out")

Key = str | int | None


@dataclass(eq=False)
class Call:
    """One call of a module. `start` and `end` are steps of the pass."""

    name: str
    module: nn.Module
    start: int
    input: Flow | None
    children: list["Call"] = field(default_factory=list)
    end: int = 0
    turn: int = 0  # how many calls of the same module ended before this one
    output: Flow | None = None
    parts: dict[Key, Flow | None] = field(default_factory=dict)  # of a dict or tuple that it gives
    shape: tuple[int, ...] | None = None
    channel_axis: int | None = None
    batch_axes: list[int] = field(default_factory=list)  # the axes that may hold the rows
    equal_along: list[int] = field(default_factory=list)  # axes whose entries are all equal
    is_folded: bool = False  # Each row has several entries of the first axis, as frames do.
    is_sum: bool = False  # It gives an update and a residual, which the model adds later.

    def walk(self) -> Iterator["Call"]:
        """Yield the calls within this one, then this one: the order in which they end."""
        for child in self.children:
            yield from child.walk()
        yield self

    @property
    def unclear_keys(self) -> list[Key]:
        """The keys of a dict of tensors that has no main part."""
        is_unclear = self.output is None and any(self.parts.values())
        return [key for key in self.parts if isinstance(key, str)] if is_unclear else []

    @cached_property
    def matrices(self) -> int:
        """How many layers in it have a weight matrix or filters. Tables only start a network."""
        module = self.module
        own = module.named_parameters(recurse=nn.utils.parametrize.is_parametrized(module))
        has_matrix = any(weight.ndim > 1 and "weight" in name for name, weight in own)
        # A quantised layer keeps its weights packed, and not as parameters.
        is_layer = has_matrix or hasattr(module, "_packed_params")
        is_table = isinstance(module, nn.Embedding)
        return (is_layer and not is_table) + sum(child.matrices for child in self.children)


@dataclass
class Trace:
    root: Call
    uses_batch_statistics: bool
    largest_bytes: int  # of any module's output


def main_part(output: Any, key: Key) -> torch.Tensor | PackedSequence | None:
    """Return the part of a module's output that goes on to the next layer, if that is clear."""
    if isinstance(output, torch.Tensor | PackedSequence):
        return output
    if isinstance(output, Mapping):
        parts = {name: part for name, part in output.items() if tensors_in(part)}
        names = [name for name in (key, *MAIN_OUTPUT_KEYS) if name in parts]
        # A Hugging Face output has `to_tuple`, and its first part is the main one.
        if not names and (len(parts) == 1 or hasattr(output, "to_tuple")):
            names = list(parts)
        return main_part(parts[names[0]], None) if names else None
    if isinstance(output, list | tuple) and output:
        return main_part(output[key if key in _positions(output) else 0], None)  # type: ignore[index]
    return None


def _positions(output: Sequence[Any]) -> range:
    return range(-len(output), len(output))


def plain_tensor(part: torch.Tensor | PackedSequence) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return ordinary numbers and, for a packed sequence, the mask of its real steps."""
    if isinstance(part, PackedSequence):
        steps, lengths = pad_packed_sequence(part, batch_first=True)
        return steps, torch.arange(steps.shape[1]) < lengths[:, None]
    return (part.dequantize() if part.is_quantized else part.detach()), None


def module_names(model: nn.Module) -> dict[str, nn.Module]:
    """Every name of every module, as it would be without `torch.compile`."""
    return {
        ".".join(part for part in name.split(".") if part != "_orig_mod"): module
        for name, module in model.named_modules(remove_duplicate=False)
        if not isinstance(module, torch.jit.ScriptModule)
    }


def trace(model: nn.Module, run: Callable[[int], Any], sizes: Sequence[int], key: Key) -> Trace:
    """`run(n)` runs the model on n rows. An axis holds the rows if it follows their number."""
    trials = {}
    for rows in sizes:
        trials[rows] = _record(model, run, rows, key)
        shapes = [call.shape for call in trials[rows].root.walk() if call.shape]
        if not any(rows in s[1:] or (s[0] > rows and s[0] % rows == 0) for s in shapes):
            break  # No other axis could be taken for the rows, so there is nothing to rule out.
    _mark_batch_axes({rows: trial.root for rows, trial in trials.items()})
    return trials[sizes[0]]


def runs_along_rows(call: Call) -> bool:
    """Whether a time-first module reads the axis that we took for the rows as its time axis."""
    is_sequential = isinstance(call.module, nn.RNNBase | nn.MultiheadAttention)
    return is_sequential and not call.module.batch_first and call.batch_axes == [0]


def _mark_batch_axes(trials: dict[int, Call]) -> None:
    shapes = {
        rows: {call.name: call.shape or () for call in root.walk()} for rows, root in trials.items()
    }

    def follows_rows(call: Call, axis: int, factor: int = 1) -> bool:
        return all(
            seen.get(call.name, ())[axis : axis + 1] == (factor * rows,)
            for rows, seen in shapes.items()
        )

    rows, root = next(iter(trials.items()))
    for call in root.walk():
        shape = call.shape or ()
        # With one trial, a layer may just happen to be as wide as the batch is large.
        axes = {*range(len(shape))} - ({call.channel_axis} if len(trials) == 1 else set())
        call.batch_axes = [axis for axis in sorted(axes) if follows_rows(call, axis)]
        may_be_folded = len(trials) > 1 and len(shape) > 1 and not call.batch_axes
        if may_be_folded and shape[0] and follows_rows(call, 0, shape[0] // rows):
            call.shape, call.batch_axes = (rows, shape[0] // rows, *shape[1:]), [0]
            call.is_folded, call.equal_along = True, []
            call.channel_axis = call.channel_axis + 1 if call.channel_axis else None


def _record(model: nn.Module, run: Callable[[int], Any], rows: int, key: Key) -> Trace:
    names = {module: name for name, module in reversed(module_names(model).items())}
    dataflow = Dataflow()
    stack = [Call("", model, 0, None)]
    turns: Counter[nn.Module] = Counter()
    sizes = [1]

    def enter(module: nn.Module, args: Any, kwargs: Any) -> None:
        signals = [t for t in tensors_in([args, kwargs]) if t.is_floating_point() or t.is_quantized]
        name = _name_in_sequence(stack[-1], module) or names[module]
        call = Call(name, module, dataflow.step, dataflow.flow(signals[0]) if signals else None)
        stack[-1].children.append(call)
        stack.append(call)

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        call = stack.pop()
        call.end, call.turn = dataflow.step, turns[module]
        turns[module] += 1
        with dataflow.paused():
            _describe(call, output, key, rows, dataflow)
            sizes.extend(tensor.numel() * tensor.itemsize for tensor in tensors_in(output))

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        with dataflow:
            run(rows)
    # A custom `forward` may call the model's parts, or the model itself more than once.
    outer = stack[0]
    root = outer.children[0] if [c.module for c in outer.children] == [model] else outer
    _number_repeats([call for call in root.walk() if call is not outer])
    for call in root.walk():
        # Later operations may be the first to show an output's channels.
        if call.output and call.channel_axis is None:
            call.channel_axis = call.output.channel_axis
        pair = frozenset(call.parts.get(position) for position in (0, 1))
        call.is_sum = key not in call.parts and pair in dataflow.sums
    return Trace(root, dataflow.uses_batch_statistics, max(sizes))


def _describe(call: Call, output: Any, key: Key, rows: int, dataflow: Dataflow) -> None:
    def flow_of(value: Any) -> Flow | None:
        return next(map(dataflow.flow, tensors_in(value)), None)

    if isinstance(output, Mapping):
        call.parts = {name: flow_of(part) for name, part in output.items()}
    elif isinstance(output, list | tuple) and not isinstance(output, PackedSequence):
        call.parts = {position: flow_of(output[position]) for position in _positions(output)}
    if (part := main_part(output, key)) is None:
        return
    tensor, steps = plain_tensor(part)
    call.output, call.shape = flow_of(part), tuple(tensor.shape)
    call.channel_axis = None if steps is None else tensor.ndim - 1
    if rows > 1 and tensor.layout == torch.strided:
        axes = (axis for axis, size in enumerate(tensor.shape) if size == rows)
        call.equal_along = [
            a for a in axes if tensor.narrow(a, 1, rows - 1).equal(tensor.narrow(a, 0, rows - 1))
        ]


def _name_in_sequence(parent: Call, module: nn.Module) -> str | None:
    """One module can fill several places of a Sequential, and each place has its own name."""
    if isinstance(parent.module, nn.Sequential):
        for place, member in list(parent.module._modules.items())[len(parent.children) :][:1]:
            if member is module:
                return f"{parent.name}.{place}" if parent.name else place
    return None


def _number_repeats(calls: list[Call]) -> None:
    totals = Counter(call.name for call in calls)
    seen: Counter[str] = Counter()
    for call in calls:
        seen[call.name] += 1
        suffix = f"#{seen[call.name]}" if totals[call.name] > 1 else ""
        call.name = (call.name or ROOT_NAME) + suffix
