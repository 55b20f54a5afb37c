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


# Raise a number when that network or recipe would train to other weights than before. That
# retrains the trials which use it, and no others. tests/test_versions.py notices such a change.
VERSIONS = {
    "network plain": 1,
    "network mlp": 1,
    "network pmlp": 1,
    "network cnn": 1,
    "recipe fast": 1,
    "recipe paper": 1,
    "recipe montavon": 1,
}


def versions_of(settings: Settings) -> dict[str, int]:
    if isinstance(settings, PlainSettings):
        used = "network plain", f"recipe {settings.recipe}"
    else:
        used = f"network {settings.network}", "recipe montavon"
    return {name: VERSIONS[name] for name in used}
