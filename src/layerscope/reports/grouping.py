"""Sorting runs into groups by their parameters."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, count
from typing import Any, TypeVar

import numpy as np

from layerscope.metrics import Metric
from layerscope.reports.objectives import Objective
from layerscope.runs import Run

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


def grouped(runs: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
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
    namesakes = grouped(groups, lambda group: name(group[0]))
    telling = {shared: _telling_apart(others) for shared, others in namesakes.items()}
    for group in groups:
        differing = [
            f"{'data version' if key == 'data_hash' else key} {value}"
            for key, value in group[0].params.items()
            if key in telling[name(group[0])]
        ]
        title = name(group[0]) + (f" ({', '.join(differing)})" if differing else "")
        numbered = (f"{title} ({number})" for number in count(2))
        named[next(free for free in chain([title], numbered) if free not in named)] = group
    return named


def _telling_apart(groups: list[list[Run]]) -> set[str]:
    """Return the parameters that differ between groups, and within none."""
    within = {key for group in groups if len(group) > 1 for key in varying(group)}
    return {*varying([group[0] for group in groups])} - within


def is_scored(run: Run, score: str = "test_accuracy") -> bool:
    """A network that was trained to the end keeps its score, even if its probes are lost."""
    scores = [run.scores.get(name, np.nan) for name in ("test_accuracy", score)]
    return run.status not in ("pruned", "running") and bool(np.isfinite(scores).all())


def best_trial(runs: Iterable[Run]) -> Run | None:
    """Choose on validation rows, or by the user's own score. Without one there is no winner."""
    trials = list(runs)
    return next(iter(Objective.of(trials[0]).ranked(trials)), None) if trials else None


def varying(runs: Sequence[Run]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.params)
    return [key for key in keys if len({repr(run.params.get(key)) for run in runs}) > 1]


def shared_metrics(runs: Iterable[Run]) -> list[Metric]:
    """Return the headline metrics that every probed run has."""
    profiles = [run.profile for run in runs if run.profile]
    declared = profiles[0].metrics if profiles else []
    return [m for m in declared if m.headline and all(profile.has(m) for profile in profiles)]


def are_numbers(values: Iterable[Any]) -> bool:
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def spans_decades(values: Sequence[float]) -> bool:
    """Whether these belong on a logarithmic axis."""
    return min(values) > 0 and max(values) >= 10 * min(values)


def mean_score(runs: list[Run], score: str = "test_accuracy") -> float:
    return round(float(np.mean([run.scores[score] for run in runs])), 5)


def one_per_seed(runs: Iterable[Run]) -> list[Run]:
    """Two sweeps can hold the same experiment, which must not count as two seeds.

    The most fully probed run counts. Runs come oldest first, and among equals the newest wins.
    """
    by_seed = grouped(runs, lambda run: int(run.params.get("seed", 0)))
    return [max(reversed(by_seed[seed]), key=_table_size) for seed in sorted(by_seed)]


def _table_size(run: Run) -> int:
    return 0 if run.profile is None else len(run.profile.table)
