"""Scores on the test rows. Each is a mean over rows, which gives intervals and paired tests."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from layerscope.probes.base import Measured, Predicted, Scored, Value, undefined
from layerscope.probes.study import Layer
from layerscope.probes.targets import MULTILABEL

Z_95 = 1.959963984540054


class Score(NamedTuple):
    """The arrays have a term for each row. The variance of their mean is that of the score."""

    value: float
    chance: float
    above_chance: np.ndarray  # if the score is at chance
    residuals: np.ndarray  # if it is as measured


def _indicators(truth: np.ndarray, columns: int) -> np.ndarray:
    return truth.astype(bool) if truth.ndim == 2 else truth[:, None] == np.arange(columns)


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> Score | None:
    """A row with several labels is right if all of them are."""
    right = (truth == predicted).reshape(len(truth), -1).all(axis=1)
    known = truth[truth >= 0] if truth.ndim == 1 else truth
    counts = (
        np.bincount(known) if truth.ndim == 1 else np.unique(known, axis=0, return_counts=True)[1]
    )
    value, chance = np.count_nonzero(right) / len(right), counts.max(initial=0) / len(truth)
    return Score(value, chance, right - chance, right - value)


def balanced_accuracy(truth: np.ndarray, predicted: np.ndarray) -> Score | None:
    """The mean of the classes' recalls. With several labels, it is averaged over them."""
    if truth.ndim == 2:
        return _mean([balanced_accuracy(*pair) for pair in zip(truth.T, predicted.T, strict=True)])
    _, classes, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    right = truth == predicted
    recalls, weights = np.bincount(classes, right) / sizes, len(truth) / len(sizes) / sizes[classes]
    chance = 1 / len(sizes)
    return Score(
        recalls.mean(), chance, weights * (right - chance), weights * (right - recalls[classes])
    )


def auroc(truth: np.ndarray, evidence: np.ndarray) -> Score | None:
    """Each class against the rest, averaged. The terms are those of DeLong et al. (1988)."""
    columns = zip(_indicators(truth, evidence.shape[1]).T, evidence.T, strict=True)
    return _mean(_binary_auroc(*column) for column in columns)


def _binary_auroc(is_positive: np.ndarray, evidence: np.ndarray) -> Score | None:
    if is_positive.all() or not is_positive.any():
        return None
    wins, weights = np.empty(len(evidence)), np.empty(len(evidence))
    for side, sign in ((is_positive, 1), (~is_positive, -1)):
        others, own = np.sort(sign * evidence[~side]), sign * evidence[side]
        wins[side] = (others.searchsorted(own) + others.searchsorted(own, "right")) / (
            2 * len(others)
        )
        weights[side] = len(evidence) / len(own)
    value = wins[is_positive].mean()
    return Score(value, 0.5, weights * (wins - 0.5), weights * (wins - value))


def r2(truth: np.ndarray, predicted: np.ndarray) -> Score | None:
    """The share of the variance that is explained, averaged over the columns that vary."""
    varies = (truth != truth[0]).any(axis=0)
    if not varies.any():
        return None
    spread = (truth - truth.mean(axis=0))[:, varies] ** 2
    errors = (truth - predicted)[:, varies] ** 2 / spread.mean(axis=0)
    spread /= spread.mean(axis=0)
    gains = (spread - errors).mean(axis=1)
    return Score(gains.mean(), 0.0, gains, (errors.mean(axis=0) * spread - errors).mean(axis=1))


def _mean(scores: Iterable[Score | None]) -> Score | None:
    """One at a time, since a thousand classes each have a term for every row."""
    totals: list[Any] = [0] * len(Score._fields)
    count = 0
    for score in filter(None, scores):
        totals, count = [total + part for total, part in zip(totals, score, strict=True)], count + 1
    return Score(*(total / count for total in totals)) if count else None


SCORES: dict[str, Callable[[np.ndarray, np.ndarray], Score | None]] = {
    "accuracy": accuracy,
    "balanced_accuracy": balanced_accuracy,
    "auroc": auroc,
    "r2": r2,
}


def scored(
    layer: Layer, probe: str, kind: str, answers: np.ndarray, held_out: np.ndarray | None = None
) -> Iterator[Measured]:
    """Yield the metric `<probe>_<kind>`, its 95% interval, its chance level and its terms.

    `answers` are for the test rows, and `held_out` the cross-validated ones for the others.
    """
    data, metric, measure = layer.data, f"{probe}_{kind}", SCORES[kind]
    if not (score := measure(data.labels.test, answers)):
        yield undefined(metric, "The test rows' labels do not vary.")
        return
    yield Value(metric, score.value)
    for end, value in zip(
        ("low", "high"), interval(kind, score, data.groups.get("test")), strict=True
    ):
        yield Value(f"{metric}_{end}", value)
    yield Value(f"chance_{kind}", score.chance)
    if kind in ("accuracy", "r2") and data.labels.kind != MULTILABEL:
        yield Predicted(probe, _first(answers), None if held_out is None else _first(held_out))
    fresh = data.fresh
    if fresh.any() and (
        judged := score if fresh.all() else measure(data.labels.test[fresh], answers[fresh])
    ):
        groups = data.groups["test"][fresh] if "test" in data.groups else None
        terms = _by_group(judged.above_chance, groups) / np.count_nonzero(fresh)
        chosen_by = None if held_out is None else measure(data.labels.train, held_out)
        yield Scored(
            metric, judged.value, judged.chance, terms, chosen_by.value if chosen_by else None
        )


def classified(layer: Layer, probe: str, predicted: np.ndarray) -> Iterator[Measured]:
    yield from scored(layer, probe, "accuracy", predicted)
    if layer.data.labels.is_imbalanced:
        yield from scored(layer, probe, "balanced_accuracy", predicted)


def _first(answers: np.ndarray) -> np.ndarray:
    return answers.reshape(len(answers), -1)[:, 0].astype(np.float32)


def _by_group(terms: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    return (
        terms if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], terms)
    )


def interval(kind: str, score: Score, groups: np.ndarray | None) -> tuple[float, float]:
    """A share gets Wilson's interval, for as many independent rows as would give its variance."""
    rows, value = len(score.residuals), score.value
    sums = _by_group(score.residuals, groups)
    units, variance, z = len(sums), float(sums @ sums) / rows**2, Z_95
    if units < 2 and groups is not None:
        return math.nan, math.nan
    if groups is not None:
        from scipy.special import stdtrit

        variance, z = variance * units / (units - 1), float(stdtrit(units - 1, 0.975))
    if kind == "r2":
        return value - z * math.sqrt(variance), min(value + z * math.sqrt(variance), 1.0)
    if variance > 1e-20 and 0 < value < 1:
        count = value * (1 - value) / variance
    else:
        # With no error to measure the variance by, the rarest class or the groups set the count.
        terms = np.abs(score.above_chance)
        count = (
            units
            if kind == "accuracy" or not terms.any()
            else min(units, terms.sum() ** 2 / (terms @ terms))
        )
    pull = z**2 / count
    middle = (value + pull / 2) / (1 + pull)
    half = math.sqrt(pull * (value * (1 - value) + pull / 4)) / (1 + pull)
    return min(max(middle - half, 0.0), value), max(min(middle + half, 1.0), value)
