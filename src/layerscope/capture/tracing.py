"""A trial pass over a few rows, which records every call of every module."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from layerscope.capture.batches import Batch, with_rows
from layerscope.capture.dataflow import Dataflow, Flow, tensors_in

ROOT_NAME = "output"
TRIAL_ROWS = (3, 2)
MAIN_OUTPUT_KEYS = ("last_hidden_state", "logits", "out")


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
    shape: tuple[int, ...] | None = None
    output_keys: list[str] = field(default_factory=list)  # if the output is a dict
    batch_axes: list[int] = field(default_factory=list)  # the axes that may hold the rows

    def walk(self) -> Iterator["Call"]:
        """Yield the calls within this one, then this one: the order in which they end."""
        for child in self.children:
            yield from child.walk()
        yield self


def main_tensor(output: Any, key: str | int | None) -> torch.Tensor | None:
    """Return the part of a module's output that goes on to the next layer, if that is clear."""
    if isinstance(output, Mapping):
        parts = {name: part for name, part in output.items() if tensors_in(part)}
        names = [name for name in (key, *MAIN_OUTPUT_KEYS) if name in parts]
        # A Hugging Face output has `to_tuple`, and its first part is the main one.
        if not names and (len(parts) == 1 or hasattr(output, "to_tuple")):
            names = list(parts)
        return main_tensor(parts[names[0]], None) if names else None
    if isinstance(output, list | tuple) and output:
        return main_tensor(output[key if key in range(len(output)) else 0], None)  # type: ignore[index]
    return output if isinstance(output, torch.Tensor) else None


def module_names(model: nn.Module) -> dict[str, nn.Module]:
    """Every name of every module, as it would be without `torch.compile`."""
    return {
        ".".join(part for part in name.split(".") if part != "_orig_mod"): module
        for name, module in model.named_modules(remove_duplicate=False)
        if not isinstance(module, torch.jit.ScriptModule)
    }


def trace(model: nn.Module, run: Callable[[Any], Any], batch: Batch, key: str | int | None) -> Call:
    """Return the tree of calls. An axis holds the rows if it follows their number."""

    def tried(sizes: tuple[int, ...], time_first: bool = False) -> Call:
        trials = {}
        for rows in sizes:
            trials[rows] = _record(model, run, with_rows(batch, rows, time_first), key)
            if not any(rows in (call.shape or ())[1:] for call in trials[rows].walk()):
                break  # No later axis has this size, so a second trial has nothing to rule out.
        _mark_batch_axes(trials)
        return trials[sizes[0]]

    # A model that accepts only one batch size fails on the trial rows, and gets the whole batch.
    # Any other error is raised again by that last pass.
    with suppress(Exception):
        root = tried(TRIAL_ROWS)
        is_square = any(t.shape[:2] == (batch.rows,) * 2 for t in tensors_in(batch.inputs))
        if is_square and any(map(_runs_along_rows, root.walk())):
            root = tried(TRIAL_ROWS, time_first=True)
        if any(call.batch_axes for call in root.walk()):
            return root
    return tried((batch.rows,))


def _runs_along_rows(call: Call) -> bool:
    """Whether a time-first module reads the axis that we took for the rows as its time axis."""
    is_sequential = isinstance(call.module, nn.RNNBase | nn.MultiheadAttention)
    return is_sequential and not call.module.batch_first and call.batch_axes == [0]


def _mark_batch_axes(trials: dict[int, Call]) -> None:
    shapes = {
        rows: {call.name: call.shape or () for call in root.walk()} for rows, root in trials.items()
    }
    for call in next(iter(trials.values())).walk():
        call.batch_axes = [
            axis
            for axis in range(len(call.shape or ()))
            if all(seen.get(call.name, ())[axis : axis + 1] == (n,) for n, seen in shapes.items())
        ]


def _record(
    model: nn.Module, run: Callable[[Any], Any], inputs: Any, key: str | int | None
) -> Call:
    names = {module: name for name, module in reversed(module_names(model).items())}
    dataflow = Dataflow()
    stack = [Call("", model, 0, None)]
    turns: Counter[nn.Module] = Counter()

    def enter(module: nn.Module, args: Any, kwargs: Any) -> None:
        signals = [tensor for tensor in tensors_in([args, kwargs]) if tensor.is_floating_point()]
        name = _name_in_sequence(stack[-1], module) or names[module]
        call = Call(name, module, dataflow.step, dataflow.flow(signals[0]) if signals else None)
        stack[-1].children.append(call)
        stack.append(call)

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        call = stack.pop()
        call.end, call.turn = dataflow.step, turns[module]
        turns[module] += 1
        if (tensor := main_tensor(output, key)) is not None:
            call.output, call.shape = dataflow.flow(tensor), tuple(tensor.shape)
        elif isinstance(output, Mapping):
            call.output_keys = list(output)

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        with dataflow:
            run(inputs)
    # A custom `forward` may call the model's parts, or the model itself more than once.
    outer = stack[0]
    root = outer.children[0] if [c.module for c in outer.children] == [model] else outer
    _number_repeats([call for call in root.walk() if call is not outer])
    return root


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
