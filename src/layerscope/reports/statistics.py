"""What "clearly" means in a verdict or a finding, and the trend of a curve with depth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

SEEDS_FOR_A_SPREAD = 3


@dataclass(frozen=True)
class Estimate:
    """A share of test rows, such as an accuracy or an error, with two standard errors."""

    mean: float
    row_error: float
    seed_error: float  # the row error again, where there are too few seeds to tell
    seeds: int

    @classmethod
    def of(cls, shares: Sequence[float], rows: float) -> Self:
        """Pool a share per seed. Seeds are scored on the same rows, so they add no rows."""
        seeds = len(shares)
        mean = math.fsum(shares) / seeds
        row_error = seed_error = math.sqrt(max(mean * (1 - mean), 0) / rows)
        if seeds >= SEEDS_FOR_A_SPREAD:
            seed_error = float(np.std(shares, ddof=1)) / math.sqrt(seeds)
        return cls(mean, row_error, seed_error, seeds)

    def __str__(self) -> str:
        return f"{self.mean:.1%}" + (f" (mean of {self.seeds} seeds)" if self.seeds > 1 else "")

    @property
    def error(self) -> float:
        return max(self.row_error, self.seed_error)

    def error_against(self, other: Self) -> float:
        """Return the standard error of the difference from `other`."""
        over_rows = math.hypot(self.row_error, other.row_error)
        over_seeds = math.hypot(self.seed_error, other.seed_error)
        return max(over_rows, over_seeds)

    def noise(self, other: Self) -> float:
        return 2 * self.error_against(other)

    def clearly_above(self, other: Self) -> bool:
        return self.mean - other.mean > self.noise(other)

    def gap(self, other: Self) -> str:
        return f"{100 * (self.mean - other.mean):+.1f} points, noise {100 * self.noise(other):.1f}"


def depth_correlation(curve: np.ndarray) -> float:
    """Return Spearman's correlation of a curve with depth, or NaN if the curve is flat."""
    # Importing scipy.stats for this would cost more than drawing a small report.
    ranks = pd.Series(curve).rank().to_numpy()
    if np.ptp(ranks) == 0:
        return math.nan
    # Rounded, so that a correlation of exactly 0.9 meets a threshold of 0.9.
    return round(float(np.corrcoef(np.arange(len(ranks)), ranks)[0, 1]), 12)
