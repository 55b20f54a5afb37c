"""What training a trial leaves behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import nn

from layerscope.training.weights import Blueprint

Curves = dict[str, list[float]]  # a value per epoch
OnProgress = Callable[[float, Curves], None]  # the share that is done, and the curves so far


@dataclass(frozen=True)
class Workplace:
    """Where a trial trains."""

    device: torch.device
    folder: Path  # for checkpoints
    on_progress: OnProgress = lambda share, curves: None
    # The validation curves of the trials that it must keep up with, or be pruned.
    rivals: Sequence[Sequence[float]] = ()
    # It gets the outcome so far, before the first epoch and after each.
    on_epoch: Callable[["Outcome"], None] = lambda outcome: None


@dataclass
class Outcome:
    status: str = "complete"
    reason: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    network: nn.Module | None = None
    blueprint: Blueprint = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # for its study's figures
    images_per_second: float = 0.0
    bfloat16: bool = False


def epochs_in(curves: Curves) -> int:
    return max(map(len, curves.values()), default=0)


def as_curves(epochs: list[dict[str, float]]) -> Curves:
    return {name: [epoch[name] for epoch in epochs] for name in (epochs[0] if epochs else ())}
