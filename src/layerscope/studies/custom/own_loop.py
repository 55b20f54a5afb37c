"""Running the user's own training loop, a generator that yields its metrics after each epoch."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch import nn

from layerscope.capture.state import borrowed, seeded
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.studies.custom.arguments import Signature
from layerscope.studies.custom.study import OBJECTIVES
from layerscope.training.feeding import Batches
from layerscope.training.loop import DivergedError, Progress, Task, seed_torch

# MLflow refuses other letters, and reads a name as a path.
METRIC_NAME = re.compile(r"\w[\w .-]{0,99}(/\w[\w .-]{0,99})?")
# A metric of the user's gets a prefix if it has the name of one that layerscope measures.
OURS = {*OBJECTIVES, *(name.replace("validation", "test") for name in OBJECTIVES)}
OURS |= {"test_rows", "parameters", "seconds", "images_per_second"}


def own_epochs(
    loop: Signature,
    keywords: dict[str, Any],
    network: nn.Module,
    batches: Batches,
    task: Task,
    on_step: Callable[[Progress], None],
) -> Iterator[Progress]:
    seed_torch(task.seed, 1)
    progress, started = Progress(), time.perf_counter()
    epochs = loop.function(network.train(), batches, **keywords)
    if not isinstance(epochs, Iterator):
        raise LayerscopeError(f"{loop.spec} should `yield` its metrics after each epoch.")
    # A loop that is not told the number of epochs is stopped after them.
    most = None if "epochs" in keywords else task.steps // task.steps_per_epoch
    for yielded in islice(epochs, most):
        progress.seconds += time.perf_counter() - started
        metrics = _as_metrics(yielded, loop.spec)
        with seeded(0), borrowed(network, batches.device.type):
            metrics |= task.validated(network)
        if task.objective not in {*metrics, *OBJECTIVES}:
            hint = did_you_mean(task.objective, metrics)
            raise LayerscopeError(f"{loop.spec} yields no {task.objective!r}. {hint}")
        if progress.epochs and (odd := metrics.keys() ^ progress.epochs[0].keys()):
            raise LayerscopeError(f"{loop.spec} should yield {min(odd)!r} in every epoch or none.")
        if not all(map(math.isfinite, metrics.values())):
            raise DivergedError(len(progress.epochs) + 1)
        progress.epochs.append(metrics)
        progress.steps += len(batches)
        progress.images += len(batches) * batches.size
        yield progress
        on_step(progress)
        started = time.perf_counter()
    if not progress.epochs:
        raise LayerscopeError(f"{loop.spec} ended without a `yield`.")


def _as_metrics(yielded: Any, spec: str) -> dict[str, float]:
    if not isinstance(yielded, Mapping) or not yielded:
        raise LayerscopeError(f'{spec} should yield numbers by name, such as {{"loss": 0.3}}.')
    metrics = {}
    for name, value in yielded.items():
        if not isinstance(name, str) or not METRIC_NAME.fullmatch(name):
            raise LayerscopeError(
                f"{spec} yields {name!r}. MLflow takes only letters, digits, spaces and _ . - / "
                "in a metric's name."
            )
        try:
            number = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise LayerscopeError(f"{spec} yields a {name!r} that is not one number.") from None
        metrics[f"own_{name}" if name in OURS else name] = number
    return metrics
