"""The one training loop. It yields each epoch; the caller decides what is logged or pruned."""

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from layerscope.console import say
from layerscope.files import atomic
from layerscope.numerics.backend import first_line
from layerscope.training.batches import Examples
from layerscope.training.goals import Goal, outputs_of
from layerscope.training.optimisers import Recipe

# Epochs are skipped between checkpoints where writing would take more than this share of the time.
CHECKPOINT_SHARE = 0.02
# Compiling takes about a minute, which a small network repays in about this many steps.
STEPS_THAT_REPAY_COMPILING = 20_000
PARAMETERS_OF_A_SMALL_NETWORK = 1_000_000


class DivergedError(ArithmeticError):
    def __str__(self) -> str:
        return f"diverged in epoch {self.args[0]}; try a lower learning rate"


@dataclass
class Task:
    steps: int
    steps_per_epoch: int
    batches: Callable[[int], Iterable[Examples]]  # those of the given epoch
    validation: Callable[[], Iterable[Examples]] | None
    seed: int
    goal: Goal = field(default_factory=Goal)
    # The metric that pruning watches, and −1 if lower is better.
    objective: str = "validation_accuracy"
    sign: int = 1

    def validated(self, network: nn.Module) -> dict[str, float]:
        scores = self.goal.scores(network, self.validation()) if self.validation else {}
        return {f"validation_{name}": value for name, value in scores.items()}


@dataclass
class Progress:
    epochs: list[dict[str, float]] = field(default_factory=list)  # the metrics of each
    steps: int = 0
    images: int = 0
    seconds: float = 0.0  # in training steps alone
    compiled: bool = False


def seed_torch(*keys: int) -> None:
    """A user's code may draw from the generators of Python and NumPy too."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    for seed_one in (torch.manual_seed, random.seed, np.random.seed):
        seed_one(seed)


def uses_bfloat16(recipe: Recipe, device: torch.device) -> bool:
    if not recipe.mixed_precision:
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return recipe.bfloat16_on_cpu and torch.cpu._is_avx512_bf16_supported()


def fit(
    network: nn.Module,
    task: Task,
    recipe: Recipe,
    checkpoint: Path,
    on_step: Callable[[Progress], None] = lambda _: None,
) -> Iterator[Progress]:
    """Train, from `checkpoint` if it exists. `network` gives logits.

    Each epoch seeds its own randomness, so a resumed run repeats an unbroken one exactly.
    """
    device = next(network.parameters()).device
    # A mask of the user's may hold infinities from the start.
    masks = _not_finite(network)
    progress = _restore(checkpoint, network, recipe) if checkpoint.exists() else Progress()
    groups = [group for optimiser in recipe.optimisers for group in optimiser.param_groups]
    weights = [weight for group in groups for weight in group["params"]]
    # All steps count, and not those that are left, so that a resumed run uses the same kernels.
    pays = recipe.compiles and _repays_compiling(network, task.steps, device)
    forward = _compiled(network) if pays else network
    autocast = torch.autocast(device.type, torch.bfloat16, uses_bfloat16(recipe, device))
    next_checkpoint = 0.0

    def loss_with_gradients(model: Any, inputs: Any, labels: torch.Tensor) -> torch.Tensor:
        with autocast:
            outputs = outputs_of(model, inputs)
        loss = task.goal.loss(outputs, labels, recipe.label_smoothing)
        loss.backward()
        return loss

    if progress.epochs:
        yield progress

    while progress.steps < task.steps:
        epoch, started = len(progress.epochs), time.perf_counter()
        seed_torch(task.seed, epoch + 1)
        network.train()
        # Sums stay on the device: reading one would make every step wait for the GPU.
        total_loss = torch.zeros((), device=device)
        steps = min(task.steps_per_epoch, task.steps - progress.steps)
        for inputs, labels in islice(task.batches(epoch), steps):
            factor = recipe.rate_factor(progress.steps / task.steps)
            for group in groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor
            try:
                loss = loss_with_gradients(forward, inputs, labels)
            except Exception as error:
                if forward is network:
                    raise
                # Compiling is lazy, so any step may fail at it. A fault of the network's recurs.
                forward = network
                network.zero_grad()
                loss = loss_with_gradients(network, inputs, labels)
                cause = first_line(getattr(error, "inner_exception", error))
                say(f"Training goes on uncompiled, since torch.compile failed: {cause}")
            if recipe.largest_gradient:
                nn.utils.clip_grad_norm_(weights, recipe.largest_gradient, foreach=True)
            for optimiser in recipe.optimisers:
                optimiser.step()
                optimiser.zero_grad()
            total_loss += loss.detach()
            progress.steps += 1
            progress.images += len(labels)
            on_step(progress)

        metrics = {"train_loss": total_loss.item() / steps}
        progress.compiled = forward is not network
        progress.seconds += time.perf_counter() - started
        metrics |= task.validated(network)
        if _not_finite(network) - masks or not all(map(math.isfinite, metrics.values())):
            raise DivergedError(epoch + 1)
        progress.epochs.append(metrics)
        if (now := time.perf_counter()) >= next_checkpoint or progress.steps == task.steps:
            _save(checkpoint, network, recipe, progress)
            next_checkpoint = now + (time.perf_counter() - now) / CHECKPOINT_SHARE
        yield progress


def _not_finite(network: nn.Module) -> set[str]:
    tensors = [*network.named_parameters(), *network.named_buffers()]
    return {name for name, value in tensors if not value.is_sparse and not value.isfinite().all()}


def _repays_compiling(network: nn.Module, steps: int, device: torch.device) -> bool:
    size = sum(weight.numel() for weight in network.parameters()) / PARAMETERS_OF_A_SMALL_NETWORK
    return device.type == "cuda" and steps * max(1, size) >= STEPS_THAT_REPAY_COMPILING


def _compiled(network: nn.Module) -> Any:
    # Otherwise a worker's later trials hit the recompile limit and silently run eagerly.
    torch.compiler.reset()
    return torch.compile(network, mode="reduce-overhead", dynamic=False)


def _save(path: Path, network: nn.Module, recipe: Recipe, progress: Progress) -> None:
    state = {
        "network": network.state_dict(),
        "optimisers": [optimiser.state_dict() for optimiser in recipe.optimisers],
        "progress": vars(progress),
    }
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save(state, file)


def _restore(path: Path, network: nn.Module, recipe: Recipe) -> Progress:
    state = torch.load(path, map_location="cpu", weights_only=True)
    network.load_state_dict(state["network"])
    for optimiser, saved in zip(recipe.optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    return Progress(**state["progress"])
