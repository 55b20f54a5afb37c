"""Which runs may be compared: those that share their data, recipe and budget."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from itertools import chain, count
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


def differing_only_in(*free: str) -> Callable[[Run], str]:
    """Every other parameter counts, so a setting that is added later can never be overlooked."""
    return lambda run: repr(sorted(item for item in run.params.items() if item[0] not in free))


def named_apart(groups: Iterable[list[Run]], name: Callable[[Run], str]) -> dict[str, list[Run]]:
    """Name each group after its first run. Where names meet, add the parameters that differ."""
    groups, named = list(groups), {}
    namesakes = grouped((group[0] for group in groups), name)
    for group in groups:
        others, params = namesakes[name(group[0])], group[0].params
        differing = [
            f"{'data version' if key == 'data_hash' else key} {value}"
            for key, value in params.items()
            if all(run.params.get(key) == value for run in group)
            and any(other.params.get(key) != value for other in others)
        ]
        title = name(group[0]) + (f" ({', '.join(differing)})" if differing else "")
        numbered = (f"{title} ({number})" for number in count(2))
        named[next(free for free in chain([title], numbered) if free not in named)] = group
    return named


def is_scored(run: Run, score: str = "test_accuracy") -> bool:
    """A network that was trained to the end keeps its score, even if its probes are lost."""
    return all(np.isfinite(run.scores.get(name, np.nan)) for name in ("test_accuracy", score))


def best_trial(runs: Iterable[Run]) -> Run | None:
    """Choose on validation rows. Without them there is no winner."""
    validated = [run for run in runs if is_scored(run, "validation_accuracy")]
    return max(validated, key=lambda run: run.scores["validation_accuracy"], default=None)


def sweeps(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Return Oyallon's trials by sweep. Other data or other shared settings make another one."""

    def setting(run: Run) -> tuple[Any, ...]:
        probed = sorted(item for item in run.params.items() if item[0].startswith("probes."))
        return run.group, *sharing("sweep", "dataset", "data_hash")(run), *probed

    def name(run: Run) -> str:
        sweep, dataset = sharing("sweep", "dataset")(run)
        return f"{sweep}" if len(datasets[sweep]) == 1 else f"{sweep} on {dataset}"

    trials = [run for run in runs if run.study == "oyallon"]
    by_name = grouped(trials, lambda run: run.params["sweep"])
    datasets = {sweep: grouped(own, sharing("dataset")) for sweep, own in by_name.items()}
    return named_apart(grouped(trials, setting).values(), name)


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

    def __init__(self, name: str, runs: list[Run], left_out: int = 0) -> None:
        self.left_out = left_out  # trials with the same budget and other optimiser settings
        self.params = runs[0].params
        self.dataset = str(self.params["dataset"])
        self.name = name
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
    free = differing_only_in("sweep", "seed", "degree", "steps", *Cell._fields, *OPTIMISER_SETTINGS)
    title = "{dataset}, recipe {recipe}, {budget}"
    groups = named_apart(grouped(oyallon, free).values(), lambda run: title.format(**run.params))
    for name, trials in groups.items():
        settings = grouped(trials, sharing(*OPTIMISER_SETTINGS))
        chosen = max(settings.values(), key=merit)
        cohorts.append(OyallonCohort(name, chosen, left_out=len(trials) - len(chosen)))
    return sorted(cohorts, key=lambda cohort: -len(cohort.accuracy))


class MontavonCohort:
    """Up to nine networks, on the same data and budget."""

    def __init__(self, name: str, runs: list[Run]) -> None:
        self.runs = runs
        self.dataset = str(runs[0].params["dataset"])
        self.name = name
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
    groups = grouped(montavon, differing_only_in("network", "training", "seed")).values()
    largest_first = sorted(groups, key=lambda group: -len(group))
    named = named_apart(largest_first, lambda run: "{dataset}, {budget}".format(**run.params))
    return [MontavonCohort(name, group) for name, group in named.items()]
