"""The score that a sweep's trials compete on, whatever its name and direction."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from layerscope.runs import Run

DEFAULT = "validation_accuracy"
WORDS = {"r2": "R²", "auroc": "AUROC"}


@dataclass(frozen=True)
class Objective:
    key: str = DEFAULT
    direction: str = "maximize"

    @classmethod
    def of(cls, trial: Run) -> Self:
        return cls(
            trial.params.get("objective", DEFAULT), trial.params.get("direction", "maximize")
        )

    @property
    def on_test_rows(self) -> "Objective":
        """A score of the user's own has no twin, and is its own."""
        return Objective(self.key.replace("validation_", "test_", 1), self.direction)

    @property
    def name(self) -> str:
        return " ".join(WORDS.get(word, word) for word in self.key.split("_"))

    @property
    def is_share(self) -> bool:
        return self.key in (DEFAULT, "test_accuracy")

    def value(self, trial: Run) -> float:
        return trial.scores.get(self.key, math.nan)

    def text(self, trial: Run, decimals: int = 1) -> str:
        value = self.value(trial)
        style = f".{decimals}%" if self.is_share else ".4g"
        return format(value, style) if math.isfinite(value) else ""

    def finished(self, trials: Iterable[Run]) -> list[Run]:
        """A network that was trained to the end keeps its score, even if its probes are lost."""
        return [
            trial
            for trial in trials
            if math.isfinite(self.value(trial)) and trial.status not in ("pruned", "running")
        ]

    def ranked(self, trials: Iterable[Run]) -> list[Run]:
        """Return the finished trials, the best first."""
        return sorted(self.finished(trials), key=self.value, reverse=self.direction == "maximize")
