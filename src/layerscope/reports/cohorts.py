"""Which runs may be compared: those that share their data, recipe and budget."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from layerscope.reports.curves import Curves
from layerscope.reports.statistics import Estimate
from layerscope.runs import Run

PAPER_DEPTH = 13
PAPER_PROBED_WIDTH = 32
OYALLON_METRICS = ("nn_accuracy", "svm_accuracy", "intra_class_distance", "local_support_vectors")
OPTIMISER_SETTINGS = ("batch_size", "learning_rate", "validation")
NETWORKS = {"mlp": "MLP", "pmlp": "PMLP", "cnn": "CNN"}
TRAININGS = {"none": "no training", "alternate": "alternate task", "target": "target task"}

Key = TypeVar("Key", bound=Hashable)


def grouped(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def sharing(*names: str) -> Callable[[Run], tuple[Any, ...]]:
    return lambda run: tuple(run.params.get(name) for name in names)


def is_scored(run: Run, score: str = "test_accuracy") -> bool:
    return run.status == "complete" and bool(np.isfinite(run.scores.get(score, np.nan)))


def best_trial(runs: Iterable[Run]) -> Run | None:
    """Choose on validation rows. Without them there is no winner."""
    validated = [run for run in runs if is_scored(run, "validation_accuracy")]
    return max(validated, key=lambda run: run.scores["validation_accuracy"], default=None)


def sweeps(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Return Oyallon's trials by sweep. A name that was used on two data sets is two sweeps."""
    groups = grouped((run for run in runs if run.study == "oyallon"), sharing("sweep", "dataset"))
    uses = Counter(sweep for sweep, _ in groups)
    return {
        f"{sweep}" if uses[sweep] == 1 else f"{sweep} on {dataset}": trials
        for (sweep, dataset), trials in groups.items()
    }


def _one_per_seed(runs: Iterable[Run]) -> list[Run]:
    """Two sweeps can hold the same experiment, which must not count as two seeds.

    The most fully probed run counts. Runs come oldest first, and among equals the newest wins.
    """
    by_seed = grouped(runs, lambda run: int(run.params.get("seed", 0)))
    return [max(reversed(by_seed[seed]), key=_table_size) for seed in sorted(by_seed)]


def _table_size(run: Run) -> int:
    return 0 if run.results is None else len(run.results.table)


class Cell(NamedTuple):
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


class OyallonCohort:
    """Trials that differ only in architecture and seed."""

    def __init__(self, runs: list[Run], left_out: int = 0) -> None:
        self.left_out = left_out  # trials with the same budget and other optimiser settings
        self.params = runs[0].params
        self.dataset = str(self.params["dataset"])
        self.name = f"{self.dataset}, recipe {self.params['recipe']}, {self.params['budget']}"
        self.cells = {
            cell: _one_per_seed(filter(is_scored, trials))
            for cell, trials in sorted(grouped(runs, Cell.of).items())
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

    def relu(self, width: int, k: int | None = None) -> Cell:
        return Cell(width, width if k is None else k, self.depth)

    @cached_property
    def by_width(self) -> dict[int, list[Cell]]:
        """The ReLU networks of the usual depth, finished or not, by rising width and degree."""
        cells = defaultdict(list)
        for cell in self.cells:
            if cell == self.relu(cell.width, cell.k):
                cells[cell.width].append(cell)
        return dict(cells)

    @cached_property
    def full_degree(self) -> list[Cell]:
        return [self.relu(width) for width in self.by_width if self.relu(width) in self.cells]

    def probed(self, cell: Cell) -> list[Curves]:
        return [Curves(run.results) for run in self.cells[cell] if run.results is not None]

    @cached_property
    def reference(self) -> Run | None:
        """The probed network that is most like the one in the paper's Figures 5 to 9."""
        probed = [run for seeds in self.cells.values() for run in seeds if run.results is not None]
        plain = [run for run in probed if Cell.of(run) in self.full_degree]

        def unlikeness(run: Run) -> tuple[int, float, float]:
            assert run.results is not None
            measured = sum(map(Curves(run.results).has, OYALLON_METRICS))
            cell = Cell.of(run)
            return -measured, -cell.degree, abs(np.log2(cell.width / PAPER_PROBED_WIDTH))

        return min(plain or probed, key=unlikeness, default=None)

    @cached_property
    def reference_curves(self) -> Curves | None:
        if self.reference is None or self.reference.results is None:
            return None
        return Curves(self.reference.results)


def oyallon_cohorts(runs: Iterable[Run]) -> list[OyallonCohort]:
    """Return a cohort per data set, recipe and budget, the largest first.

    Where the optimiser's settings vary too, as under TPE, the cohort is the trials of the setting
    that covers most architectures; among equals, the one that did best on validation rows.
    """

    def merit(trials: list[Run]) -> tuple[int, float]:
        best = best_trial(trials)
        cells = {Cell.of(run) for run in trials if is_scored(run)}
        return len(cells), best.scores["validation_accuracy"] if best else 0

    cohorts = []
    oyallon = (run for run in runs if run.study == "oyallon")
    for trials in grouped(oyallon, sharing("dataset", "data_hash", "recipe", "budget")).values():
        settings = grouped(trials, sharing(*OPTIMISER_SETTINGS))
        chosen = max(settings.values(), key=merit)
        cohorts.append(OyallonCohort(chosen, left_out=len(trials) - len(chosen)))
    return sorted(cohorts, key=lambda cohort: -len(cohort.accuracy))


class MontavonCohort:
    """Up to nine networks, on the same data and budget."""

    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs
        self.dataset = str(runs[0].params["dataset"])
        self.name = f"{self.dataset}, {runs[0].params['budget']}"
        self.cells = {
            cell: _one_per_seed(run for run in trials if run.status == "complete")
            for cell, trials in grouped(runs, sharing("network", "training")).items()
        }

    def seeds(self, network: str, training: str) -> list[Run]:
        return self.cells.get((network, training), [])

    def probed(self, network: str, training: str) -> list[Curves]:
        """Return the seeds that have a kernel analysis."""
        results = (run.results for run in self.seeds(network, training))
        curves = (Curves(result) for result in results if result is not None)
        return [seed for seed in curves if seed.has("kpca_test_error")]

    def errors(self, network: str, training: str) -> list[Estimate]:
        """Return e(16) from the input to the last layer, or nothing if a layer lacks it."""
        seeds = [s for s in self.probed(network, training) if np.isfinite(s.kpca_error()).all()]
        by_layer = zip(*(seed.kpca_error() for seed in seeds), strict=True)
        return [Estimate.of(errors, seeds[0].kpca_rows()) for errors in by_layer]


def montavon_cohorts(runs: Iterable[Run]) -> list[MontavonCohort]:
    montavon = (run for run in runs if run.study == "montavon")
    groups = grouped(montavon, sharing("dataset", "data_hash", "budget")).values()
    return [MontavonCohort(group) for group in sorted(groups, key=lambda group: -len(group))]
