"""Rough costs, for the estimate that `layerscope preset` gives and for the progress bar."""

from typing import NamedTuple, Protocol

from layerscope.training.settings import MontavonSettings, PlainSettings, Settings


class Sized(Protocol):
    @property
    def train_rows(self) -> int: ...
    @property
    def shape(self) -> list[int]: ...


class Nominal(NamedTuple):
    """A data set before it is prepared."""

    train_rows: int
    test_rows: int
    shape: list[int]
    classes: int


# What one core of a recent server does in these networks' training steps.
CORE_FLOPS = 8e10
SECONDS_PER_ACTIVATION = 2.5e-9
MULTIPLY_ADDS = {"mlp": 1.9e6, "pmlp": 1.9e6, "cnn": 4.3e6}  # for a digit


def training_seconds(settings: Settings, data: Sized) -> float:
    """Return the time on one core."""
    if isinstance(settings, PlainSettings):
        flops, activations = plain_work(settings, data.shape)
        return flops / CORE_FLOPS + activations * SECONDS_PER_ACTIVATION
    return 1 + montavon_flops(settings, data.train_rows) / CORE_FLOPS


def plain_work(settings: PlainSettings, shape: list[int]) -> tuple[float, float]:
    """Return the arithmetic and the activations of a whole training."""
    channels, height, width = shape
    images = settings.steps * settings.batch_size
    full_size_blocks = (settings.depth - 1) / 3 * (1 + 1 / 4 + 1 / 16)
    per_block = images * height * width * settings.width
    # Three passes (forward, and two gradients) of 3×3 multiply-adds.
    flops = 3 * 9 * 2 * per_block * (channels + full_size_blocks * settings.width)
    return flops, per_block * (1 + full_size_blocks)


def montavon_flops(settings: MontavonSettings, train_rows: int) -> float:
    passes = 3 * settings.epochs * len(settings.learning_rates) + 5 * settings.pretraining_epochs
    return 2 * MULTIPLY_ADDS[settings.network] * passes * train_rows * 3 / 4
