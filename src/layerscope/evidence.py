"""What the test rows can and cannot tell about a profile's layers.

A score is a sum of terms, one for each test row or group. Layers are compared term by term, and a
difference counts when it exceeds z times the root of its squared terms. That holds its error rate
however few the terms are, because the root is not reduced by the difference itself.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

# The chance of any false statement that one layer is better than another.
FALSE_RATE = 0.05
# On pure noise, the chance that any layer is called better than chance. The one that
# cross-validation picked gets most of it, and all the layers together get the rest.
CHANCE_RATE, PICKED_RATE = 0.035, 0.025
GAIN_THAT_MATTERS = 0.01
# No differing row among n still leaves room for a true share of about 3/n.
UNSEEN_ROWS = 3


def critical(comparisons: float, rate: float = FALSE_RATE) -> float:
    """Return the one-sided z, with Bonferroni's correction."""
    return NormalDist().inv_cdf(1 - rate / max(comparisons, 1))


@dataclass
class Evidence:
    """The leading score of each layer, on the test rows that are no copies of training rows."""

    metric: str
    scores: list[float]
    chance: float
    rows: int
    products: list[list[float]]  # for each two layers, the sum of the products of their terms
    held_out: list[float] | None = None  # by cross-validation on the training rows
    rows_key: str = ""  # the same where two profiles have the same test labels in the same order

    @classmethod
    def unpaired(cls, metric: str, scores: np.ndarray, chance: float, rows: int) -> "Evidence":
        """For shares whose rows are not known. Layers count as independent, which is cautious."""
        leads = scores - chance
        products = (np.outer(leads, leads) + np.diag(scores * (1 - scores))) / rows
        return cls(metric, scores.tolist(), chance, rows, products.tolist())

    @cached_property
    def gaps(self) -> np.ndarray:
        """`gaps[i, j]` is the lead of layer i over layer j."""
        return np.subtract.outer(self.scores, self.scores)

    @cached_property
    def errors(self) -> np.ndarray:
        own = np.diag(self.products)
        return np.sqrt(np.maximum(np.add.outer(own, own) - 2 * np.array(self.products), 0))

    @cached_property
    def clear(self) -> np.ndarray:
        """`clear[i, j]` says whether layer i is better than layer j by more than noise."""
        count = len(self.scores)
        return self.gaps > critical(count * (count - 1)) * self.errors + 1e-9

    @cached_property
    def chosen(self) -> int | None:
        """The layer that cross-validation picks, unless the test rows contradict it."""
        if self.held_out is None:
            return None
        place = int(np.argmax(self.held_out))
        stands = self._beats_chance(place, PICKED_RATE) or not self._any_beats_chance
        return place if stands and not self.clear[:, place].any() else None

    @cached_property
    def top(self) -> int:
        return int(np.argmax(self.scores)) if self.chosen is None else self.chosen

    @cached_property
    def best(self) -> int | None:
        is_confirmed = self.chosen is not None and self._beats_chance(self.chosen, PICKED_RATE)
        return self.top if is_confirmed or self._any_beats_chance else None

    @cached_property
    def tied(self) -> list[int]:
        """The layers that no other clearly beats."""
        return [] if self.best is None else np.flatnonzero(~self.clear.any(axis=0)).tolist()

    @property
    def picks(self) -> int:
        """Among how many layers the test rows picked the top one."""
        return len(self.scores) if self.chosen is None else 1

    def falls(self, start: int = 0, stop: int | None = None) -> list[tuple[int, int]]:
        """Return the first and last layer of each clear fall, the largest first. None overlap."""
        span = slice(start, stop)
        sizes = np.triu(np.where(self.clear, self.gaps, 0))[span, span]
        if not sizes.any():
            return []
        first, last = (start + int(at) for at in np.unravel_index(sizes.argmax(), sizes.shape))
        found = [(first, last), *self.falls(start, first + 1), *self.falls(last, stop)]
        return sorted(found, key=lambda pair: -self.gaps[pair])

    def enough(self) -> int | None:
        """Return the first layer beyond which a gain that matters is ruled out."""
        errors = np.hypot(self.errors, math.sqrt(UNSEEN_ROWS) / self.rows)
        is_small = self.gaps + critical(len(self.scores)) * errors < GAIN_THAT_MATTERS
        places = (
            at for at in self.tied if at < len(self.scores) - 1 and is_small[at + 1 :, at].all()
        )
        return next(places, None)

    def rows_needed(self) -> float:
        """About how many test rows would show a gain that matters between the tied layers."""
        errors = [self.errors[self.top, at] for at in self.tied if at != self.top]
        error = math.hypot(float(np.median(errors)), math.sqrt(UNSEEN_ROWS) / self.rows)
        count = len(self.scores)
        return self.rows * (critical(count * (count - 1)) * error / GAIN_THAT_MATTERS) ** 2

    def _beats_chance(self, place: int, rate: float) -> bool:
        noise = critical(1, rate) * math.sqrt(self.products[place][place])
        return self.scores[place] - self.chance > noise + 1e-9

    @cached_property
    def _any_beats_chance(self) -> bool:
        rate = (CHANCE_RATE - (PICKED_RATE if self.held_out else 0)) / len(self.scores)
        return any(self._beats_chance(at, rate) for at in range(len(self.scores)))
