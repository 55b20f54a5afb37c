"""What training a trial leaves behind."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import nn

from layerscope.networks.weights import Blueprint

Curves = dict[str, list[float]]  # a value per epoch
Report = Callable[[float, Curves], None]  # the share that is done, and the curves so far


@dataclass
class Outcome:
    status: str = "complete"
    reason: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    network: nn.Module | None = None
    blueprint: Blueprint = field(default_factory=dict)
    receptive_fields: np.ndarray | None = None
    images_per_second: float = 0.0
    bfloat16: bool = False


def as_curves(epochs: list[dict[str, float]]) -> Curves:
    return {name: [epoch[name] for epoch in epochs] for name in (epochs[0] if epochs else ())}
