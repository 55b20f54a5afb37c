"""The trial pass. It finds the fastest way to give each row the features that it gets alone."""

import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, product
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from layerscope.capture.batches import Batch, to_device
from layerscope.capture.calling import Caller, callers, refusing
from layerscope.capture.dataflow import tensors_in
from layerscope.capture.layers import chosen_layers
from layerscope.capture.pooling import Pooler, make_poolers
from layerscope.capture.recording import Pooled, Recorder
from layerscope.capture.rows import Form, Rows
from layerscope.capture.shortcuts import Shortcuts
from layerscope.capture.state import input_dtype
from layerscope.capture.tokens import by_token
from layerscope.capture.tracing import Call, Trace, runs_along_rows, trace
from layerscope.errors import LayerscopeError
from layerscope.options import Options

TRIAL_ROWS = (3, 2)
# Fewer positions than this show too little of how a model treats its batch.
LEAST_TRIAL_LENGTH = 16
# The most that one module's output should take. On a CPU, larger maps leave the cache, and the
# allocator hands them back to the system after every use.
CPU_BYTES, GPU_BYTES = 24e6, 512e6

RANDOM = "The model is random even in eval mode, so these features are one seeded draw."
MIXES_ROWS = "In a batch, the model lets rows change each other's features, so each ran alone."


@dataclass
class Plan:
    """How the rows are batched:

    - together: in any batches, since that changes nothing.
    - alone: one at a time.
    - given: in the user's batches, which cannot be divided.
    - shuffled: in random batches, since the model normalises by its batch.
    """

    model: nn.Module
    device: torch.device
    options: Options
    caller: Caller
    time_first: bool = False
    cuts_padding: bool = False
    shortcuts: Shortcuts | None = None
    batching: Literal["together", "alone", "given", "shuffled"] = "given"
    bytes_per_input: float = 0.0  # of the largest output, for each number of the inputs
    notes: list[str] = field(default_factory=list)
    root: Call = field(init=False)
    poolers: dict[Call, Pooler] = field(init=False)

    def __post_init__(self) -> None:
        self._dtype = input_dtype(self.model)

    def form(self, batch: Batch) -> Form:
        return Form(self.model, batch, self.options, self.time_first)

    def rows(self, batch: Batch, form: Form | None = None, places: Any = None) -> Rows:
        places = np.arange(batch.rows) if places is None else places
        rows = (form or self.form(batch)).rows(batch, places)
        return by_token(batch, rows) if self.options.pool == "tokens" else rows

    def run(self, inputs: Any) -> None:
        inputs = to_device(inputs, self.device, self._dtype)
        with nullcontext() if self.options.forward else refusing(inputs):
            if self.shortcuts:
                self.shortcuts.run(self.caller, inputs)
            else:
                self.caller(inputs)

    def recorder(self) -> Recorder:
        poolers = {call: replace(pooler) for call, pooler in self.poolers.items()}
        return Recorder(self.root, poolers, self.options.output)

    def most_rows(self, rows: Rows) -> int:
        """Return how many rows of this shape suit the device."""
        if self.batching != "together":
            return 1 if self.batching == "alone" else len(rows)
        budget = CPU_BYTES if self.device.type == "cpu" else GPU_BYTES
        return max(1, round(budget / (self.bytes_per_input * _numbers(rows))))


def _numbers(rows: Rows) -> int:
    return max(1, sum(map(math.prod, rows.shape)))


def make_plan(model: nn.Module, batch: Batch, options: Options, device: torch.device) -> Plan:
    # Flattened features keep their padding's place, so that all rows have one width.
    plan = _planned(model, batch, options, device, may_cut=options.pool != "flatten")
    if plan.cuts_padding and not _is_free_of_length(plan, plan.rows(batch)):
        return _planned(model, batch, options, device, may_cut=False)
    return plan


def _is_free_of_length(plan: Plan, rows: Rows) -> bool:
    """A loop over tokens has a layer for each, and a `pool` function may keep them all."""
    if not callable(plan.options.pool) and not any(call.turn for call in plan.poolers):
        return True
    groups = rows.by_length()
    with plan.recorder() as recorder:
        for group in (groups[-1], groups[0]):
            try:
                recorder.record(plan.run, group.take([0]).unpadded())
            except Exception as error:
                return type(error) is not LayerscopeError
    return True


def _planned(
    model: nn.Module, batch: Batch, options: Options, device: torch.device, may_cut: bool
) -> Plan:
    plan, found, pair = _traced(model, batch, options, device, may_cut)
    tokens = None
    if options.pool == "tokens":
        tokens = (pair or plan.rows(batch)).pooled.shape[1]
    calls, left_out = chosen_layers(found.root, options)
    plan.root, plan.poolers = found.root, make_poolers(calls, options, tokens)
    left_out[f"pool={options.pool!r} finds no such tokens in them"] = [
        call for call in calls if call not in plan.poolers
    ]
    plan.notes += [_left_out(layers, reason) for reason, layers in left_out.items() if layers]
    if pair and pair.form.is_divisible:
        plan.bytes_per_input = found.largest_bytes / TRIAL_ROWS[0] / _numbers(pair)
        # The check takes six passes of a row, so short rows are tried first.
        for each in (*_short_pair(plan, batch), pair):
            if options.pool == "tokens":
                each = replace(each, pooled=torch.ones_like(each.pooled))
            with plan.recorder() as recorder:
                if _batches_freely(plan, recorder, each):
                    plan.batching = "together"
                    break
        else:
            with plan.recorder() as recorder:
                _choose_batching(plan, recorder, each, found.uses_batch_statistics)
    plan.cuts_padding &= plan.batching in ("together", "alone")
    return plan


def _left_out(calls: list[Call], reason: str) -> str:
    names = ", ".join(call.name for call in calls[:12]) + (", …" if len(calls) > 12 else "")
    return f"These layers are left out, because {reason}: {names}."


def _traced(
    model: nn.Module, batch: Batch, options: Options, device: torch.device, may_cut: bool
) -> tuple[Plan, Trace, Rows | None]:
    """Return the first way in which the model runs, and the two rows that it ran on."""
    ways: list[Caller] = [partial(options.forward, model)] if options.forward else callers(model)
    is_square = any(t.shape[:2] == (batch.rows,) * 2 for t in tensors_in(batch.inputs))
    for time_first, caller, cut in product((False, True)[: 1 + is_square], ways, (True, False)):
        plan = Plan(model, device, options, caller, time_first, cut)
        rows = plan.rows(batch)
        if cut and not (may_cut and rows.form.is_cuttable):
            continue
        with suppress(Exception):
            # A short row may be too short for the model, or pass through fewer layers.
            pair = _two_rows(rows.by_length()[-1] if cut else rows, cut)
            found = trace(model, partial(_run_copies, plan, pair), TRIAL_ROWS, options.output)
            calls = list(found.root.walk())
            is_turned = is_square and not time_first and any(map(runs_along_rows, calls))
            if any(call.batch_axes for call in calls) and not is_turned:
                return plan, found, pair
    # A model may accept only whole batches. Any other error is raised again by this last pass.
    plan = Plan(model, device, options, ways[0])
    return plan, trace(model, lambda _: plan.run(batch.inputs), [batch.rows], options.output), None


def _run_copies(plan: Plan, pair: Rows, count: int) -> None:
    plan.run(pair.take([0, 1, 1][:count]).inputs)


def _short_pair(plan: Plan, batch: Batch) -> list[Rows]:
    shorter = plan.rows(batch).by_length()[:-1] if plan.cuts_padding else []
    usable = (rows for rows in shorter if min(rows.lengths[0]) >= LEAST_TRIAL_LENGTH)
    return [_two_rows(rows, cut=True) for rows in islice(usable, 1)]


def _two_rows(group: Rows, cut: bool) -> Rows:
    """Return two different rows of one shape. A lone row is paired with a shifted copy."""
    pair = group.take([0, len(group) - 1])
    pair = pair.unpadded() if cut else pair
    for leaf, axis in zip(pair.leaves, pair.form.row_axes, strict=True):
        if len(group) == 1 and axis is not None and torch.is_tensor(leaf) and leaf.ndim > 1:
            second = leaf.select(axis, 1)
            second.copy_(second.roll(1, 0 if second.ndim < 3 else -1))
            break
    return pair


def _features(plan: Plan, recorder: Recorder, pair: Rows, *rows: int) -> Pooled | None:
    """A model may fail on one row, or in another order of memory."""
    with suppress(Exception):
        return recorder.record(plan.run, pair.take(list(rows)))
    return None


def _batches_freely(plan: Plan, recorder: Recorder, pair: Rows) -> bool:
    """Whether two rows get the same features alone, together and swapped. Keep any shortcuts."""
    features, agree = partial(_features, plan, recorder, pair), partial(_agree, recorder)
    if not (alone := _stacked(features(0), features(1))):
        return False
    for shortcuts in (Shortcuts(plan.model, plan.device), None):
        plan.shortcuts = shortcuts
        if agree(features(0, 1), alone) and agree(_swapped(features(1, 0)), alone):
            return True
    return False


def _choose_batching(plan: Plan, recorder: Recorder, pair: Rows, normalises: bool) -> None:
    """Find out why rows cannot share a batch, and do what suits that cause."""
    features, agree = partial(_features, plan, recorder, pair), partial(_agree, recorder)
    first, second = features(0), features(1)
    alone = _stacked(first, second)
    together, reordered = features(0, 1), _swapped(features(1, 0))
    # The user's own function may be what mixes the rows, and their batches will show that.
    if together is None or (callable(plan.options.pool) and not alone):
        plan.batching = "alone" if alone else "given"
        return
    is_random = not agree(features(0, 1), together)
    plan.notes += [RANDOM] * is_random
    if alone and not normalises and not _loses_rows(recorder, first, second, together):
        plan.batching = "alone"
        plan.notes += [MIXES_ROWS] * (not is_random)
    elif not is_random and not agree(together, reordered):
        raise LayerscopeError(
            "The model reorders its batch and cannot run on one row, so features cannot be "
            "matched with their rows. Choose `layers` after it has restored the order."
        )
    elif alone or not agree(_first(features(0, 0)), _first(together)):
        plan.batching = "shuffled"


def _stacked(first: Pooled | None, second: Pooled | None) -> Pooled | None:
    if first is None or second is None:
        return None
    return {layer: torch.cat([first[layer], second[layer]]) for layer in first}


def _swapped(pooled: Pooled | None) -> Pooled | None:
    return pooled and {layer: values.roll(len(values) // 2, 0) for layer, values in pooled.items()}


def _first(pooled: Pooled | None) -> Pooled | None:
    return pooled and {layer: values.chunk(2)[0] for layer, values in pooled.items()}


def _agree(recorder: Recorder, one: Pooled | None, other: Pooled | None) -> bool:
    """Whether they differ by no more than rounding, which keeps half of a number's digits."""
    if one is None or other is None:
        return False
    for layer, values in one.items():
        scale, kind = recorder.scales[layer]
        allowed = (torch.finfo(kind).eps ** 0.5 / 3 if kind.is_floating_point else 0) * scale
        if values.shape != other[layer].shape or (values - other[layer]).abs().mean() > allowed:
            return False
        if not values.isfinite().equal(other[layer].isfinite()):
            return False
    return True


def _loses_rows(recorder: Recorder, first: Any, second: Any, together: Pooled) -> bool:
    """Whether a layer tells two rows apart in a batch only, as after subtracting its mean."""
    return any(
        not first[layer].isfinite().all()
        or (
            _agree(recorder, {layer: first[layer]}, second)
            and not _agree(recorder, *({layer: half} for half in values.chunk(2)))
        )
        for layer, values in together.items()
    )
