"""Sorting runs into groups by their parameters."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain, count
from typing import Any, TypeVar

import numpy as np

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
    for group in groups:
        others, params = namesakes[name(group[0])], group[0].params
        differing = [
            f"{'data version' if key == 'data_hash' else key} {value}"
            for key, value in params.items()
            if all(
                run.params.get(key) == other[0].params.get(key) for other in others for run in other
            )
            and any(other[0].params.get(key) != value for other in others)
        ]
        title = name(group[0]) + (f" ({', '.join(differing)})" if differing else "")
        numbered = (f"{title} ({number})" for number in count(2))
        named[next(free for free in chain([title], numbered) if free not in named)] = group
    return named


def is_scored(run: Run, score: str = "test_accuracy") -> bool:
    """A network that was trained to the end keeps its score, even if its probes are lost."""
    scores = [run.scores.get(name, np.nan) for name in ("test_accuracy", score)]
    return run.status not in ("pruned", "running") and bool(np.isfinite(scores).all())


def best_trial(runs: Iterable[Run]) -> Run | None:
    """Choose on validation rows. Without them there is no winner."""
    validated = [run for run in runs if is_scored(run, "validation_accuracy")]
    return max(validated, key=lambda run: run.scores["validation_accuracy"], default=None)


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
