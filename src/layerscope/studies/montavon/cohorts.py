"""Which of the study's runs may be compared."""

from collections.abc import Iterable

import numpy as np

from layerscope.probes.measures.kpca import ERROR
from layerscope.profile import Profile
from layerscope.reports.grouping import (
    differing_only_in,
    grouped,
    named_apart,
    one_per_seed,
    sharing,
)
from layerscope.reports.statistics import Estimate
from layerscope.runs import Run

NETWORKS = {"mlp": "MLP", "pmlp": "PMLP", "cnn": "CNN"}
TRAININGS = {"none": "no training", "alternate": "alternate task", "target": "target task"}


class Cohort:
    """Up to nine networks, on the same data and budget."""

    def __init__(self, name: str, runs: list[Run]) -> None:
        self.runs = runs
        self.dataset = str(runs[0].params["dataset"])
        self.name = name
        self.cells = {
            cell: one_per_seed(run for run in trials if run.status == "complete")
            for cell, trials in grouped(runs, sharing("network", "training")).items()
        }

    def seeds(self, network: str, training: str) -> list[Run]:
        return self.cells.get((network, training), [])

    def probed(self, network: str, training: str) -> list[Profile]:
        """Return the seeds that have a kernel analysis."""
        profiles = (run.profile for run in self.seeds(network, training))
        return [profile for profile in profiles if profile and profile.has(ERROR.name)]

    def errors(self, network: str, training: str) -> list[Estimate]:
        """Return e(16) from the input to the last layer, or nothing if a layer lacks it."""
        seeds = [s for s in self.probed(network, training) if np.isfinite(s.values(ERROR)).all()]
        by_layer = zip(*(seed.values(ERROR) for seed in seeds), strict=True)
        return [Estimate.of(errors, seeds[0].values("kpca_test_rows").min()) for errors in by_layer]


def cohorts_of(runs: Iterable[Run]) -> list[Cohort]:
    groups = grouped(runs, differing_only_in("network", "training", "seed")).values()
    largest_first = sorted(groups, key=lambda group: -len(group))
    named = named_apart(largest_first, lambda run: "{dataset}, {budget}".format(**run.params))
    return [Cohort(name, group) for name, group in named.items()]
