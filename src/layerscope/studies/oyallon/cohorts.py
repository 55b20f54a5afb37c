"""Which of the study's runs may be compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from layerscope.profile import Profile
from layerscope.reports.grouping import (
    best_trial,
    differing_only_in,
    grouped,
    is_scored,
    named_apart,
    one_per_seed,
    sharing,
)
from layerscope.reports.statistics import Estimate
from layerscope.runs import Run

PAPER_DEPTH = 13
PAPER_PROBED_WIDTH = 32
OYALLON_METRICS = ("nn_accuracy", "svm_accuracy", "intra_class_distance", "local_support_vectors")
OPTIMISER_SETTINGS = ("batch_size", "learning_rate", "validation")


class Architecture(NamedTuple):
    """One architecture of Oyallon's network."""

    width: int
    k: int
    depth: int = PAPER_DEPTH
    nonlinearity: str = "relu"

    @classmethod
    def of(cls, run: Run) -> Self:
        width, nonlinearity = int(run.params["width"]), run.params["nonlinearity"]
        # Only ReLU has a degree.
        k = int(run.params["k"]) if nonlinearity == "relu" else width
        return cls(width, k, int(run.params["depth"]), nonlinearity)

    @property
    def degree(self) -> float:
        return self.k / self.width


class Cohort:
    """Trials that differ only in architecture and seed."""

    def __init__(self, name: str, runs: list[Run], left_out: int = 0) -> None:
        self.left_out = left_out  # trials with the same budget and other optimiser settings
        self.params = runs[0].params
        self.dataset = str(self.params["dataset"])
        self.name = name
        self.cells = {
            cell: one_per_seed(filter(is_scored, trials))
            for cell, trials in sorted(grouped(runs, Architecture.of).items())
        }
        self.accuracy = {
            cell: Estimate.of(
                [run.scores["test_accuracy"] for run in seeds], seeds[0].scores["test_rows"]
            )
            for cell, seeds in self.cells.items()
            if seeds
        }
        depths = Counter(cell.depth for cell in self.accuracy or self.cells)
        self.depth = PAPER_DEPTH if PAPER_DEPTH in depths else depths.most_common(1)[0][0]

    def relu(self, width: int, k: int | None = None) -> Architecture:
        return Architecture(width, width if k is None else k, self.depth)

    @cached_property
    def by_width(self) -> dict[int, list[Architecture]]:
        """The ReLU networks of the usual depth, finished or not, by rising width and degree."""
        cells = defaultdict(list)
        for cell in self.cells:
            if cell == self.relu(cell.width, cell.k):
                cells[cell.width].append(cell)
        return dict(cells)

    @cached_property
    def full_degree(self) -> list[Architecture]:
        return [self.relu(width) for width in self.by_width if self.relu(width) in self.cells]

    def probed(self, cell: Architecture) -> list[Profile]:
        return [run.profile for run in self.cells[cell] if run.profile is not None]

    @cached_property
    def reference(self) -> Run | None:
        """The probed network that is most like the one in the paper's Figures 5 to 9."""
        probed = [run for seeds in self.cells.values() for run in seeds if run.profile is not None]
        plain = [run for run in probed if Architecture.of(run) in self.full_degree]

        def unlikeness(run: Run) -> tuple[int, float, float]:
            assert run.profile is not None
            measured = sum(map(run.profile.has, OYALLON_METRICS))
            cell = Architecture.of(run)
            return -measured, -cell.degree, abs(np.log2(cell.width / PAPER_PROBED_WIDTH))

        return min(plain or probed, key=unlikeness, default=None)


def cohorts_of(runs: Iterable[Run]) -> list[Cohort]:
    """Return a cohort per data set, recipe and budget, the largest first.

    Where the optimiser's settings vary too, as under TPE, the cohort is the trials of the setting
    that covers most architectures; among equals, the one that did best on validation rows.
    """

    def merit(trials: list[Run]) -> tuple[int, float]:
        best = best_trial(trials)
        cells = {Architecture.of(run) for run in trials if is_scored(run)}
        return len(cells), best.scores["validation_accuracy"] if best else 0

    cohorts = []
    free = differing_only_in(
        "sweep", "seed", "degree", "steps", *Architecture._fields, *OPTIMISER_SETTINGS
    )
    title = "{dataset}, recipe {recipe}, {budget}"
    groups = named_apart(grouped(runs, free).values(), lambda run: title.format(**run.params))
    for name, trials in groups.items():
        settings = grouped(trials, sharing(*OPTIMISER_SETTINGS))
        chosen = max(settings.values(), key=merit)
        cohorts.append(Cohort(name, chosen, left_out=len(trials) - len(chosen)))
    return sorted(cohorts, key=lambda cohort: -len(cohort.accuracy))
