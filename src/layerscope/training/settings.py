"""Everything that decides a trial's result, besides its data and the code. Imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlainSettings:
    recipe: str
    steps: int
    batch_size: int
    learning_rate: float
    validation_rows: int
    width: int
    k: int
    nonlinearity: str
    depth: int
    seed: int
    # The validation curves of the trials that this one must keep up with, or be pruned.
    rivals: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class MontavonSettings:
    network: str
    training: str
    epochs: int
    batch_size: int
    learning_rates: tuple[float, ...]  # the selection split chooses one
    pretraining_epochs: int
    seed: int


Settings = PlainSettings | MontavonSettings
