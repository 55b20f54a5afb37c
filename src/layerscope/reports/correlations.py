"""Which of many measures go with a score, by a test that allows for how many were tried.

The scores are shuffled among the trials, and the strongest rank correlation of any measure is
noted each time (Westfall and Young's max-T). Measures that say the same thing, as neighbouring
layers do, then count once, where Bonferroni's correction would count each.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerscope.evidence import FALSE_RATE

# Equal correlations must compare as equal, whatever the order of their sums.
DECIMALS = 9


@dataclass(frozen=True)
class Correlations:
    rho: np.ndarray  # Spearman's, for each measure; NaN where it has a gap or never changes
    p: np.ndarray  # the chance that any of the measures is this strong, if none has a link
    by_chance: float  # a correlation is clear if it is stronger than this

    @property
    def clear(self) -> np.ndarray:
        return np.abs(self.rho) > self.by_chance


def correlations(measures: np.ndarray, scores: np.ndarray, shuffles: int = 9999) -> Correlations:
    """`measures` has a row for each trial, and a column for each measure."""
    ranks, target = _unit_ranks(measures), _unit_ranks(scores[:, None])[:, 0]
    rho = (target @ ranks).round(DECIMALS)
    shuffled = np.random.default_rng(0).permuted(np.tile(target, (shuffles, 1)), axis=1)
    by_shuffle = np.abs(shuffled @ ranks[:, np.isfinite(rho)]).round(DECIMALS)
    strongest = np.sort(by_shuffle.max(axis=1, initial=0))
    # The true order counts as one of the shuffles.
    p = (1 + shuffles - strongest.searchsorted(np.abs(rho))) / (1 + shuffles)
    by_chance = strongest[-round(FALSE_RATE * (1 + shuffles))]
    return Correlations(rho, np.where(np.isnan(rho), np.nan, p), float(by_chance))


def _unit_ranks(columns: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(columns).rank().to_numpy()
    ranks = ranks - ranks.mean(axis=0)
    lengths = np.linalg.norm(ranks, axis=0)
    return ranks / np.where(lengths > 0, lengths, np.nan)
