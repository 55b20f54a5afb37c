"""A claim's verdict, and the checks behind it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

from layerscope.reports.statistics import Estimate

Ruling = Literal["holds", "does not hold", "cannot tell", "too little data"]
RULINGS: tuple[Ruling, ...] = ("holds", "does not hold", "cannot tell", "too little data")


@dataclass(frozen=True)
class Check:
    outcome: Ruling
    numbers: str


@dataclass(frozen=True)
class Comparison:
    """A check whose outcome waits for `judge`, which knows how many others there are."""

    margin: float  # positive where the data side with the claim
    error: float  # the margin's standard error
    numbers: str  # a sentence without its full stop
    in_points: bool = True
    unless_contradicted: bool = False  # whether a margin within noise meets the check
    best_of: int = 1
    worst_of: int = 1

    @property
    def score(self) -> float:
        return self.margin / max(self.error, 1e-300)


@dataclass(frozen=True)
class Verdict:
    id: str
    claim: str
    rule: str
    outcome: Ruling
    checks: list[Check]


def judge(
    id: str,
    claim: str,
    rule: str,
    checks: Iterable[Check | Comparison],
    one_is_enough: bool = False,
) -> Verdict:
    """One contradicted check refutes a claim, even where another lacks its runs."""
    checks = list(checks)
    comparisons = [check for check in checks if isinstance(check, Comparison)]

    def settled(check: Comparison) -> Check:
        if one_is_enough:
            return _settled(check, sum(each.best_of for each in comparisons), check.worst_of)
        return _settled(check, check.best_of, sum(each.worst_of for each in comparisons))

    ruled = [check if isinstance(check, Check) else settled(check) for check in checks]
    precedence: list[Ruling] = ["does not hold", "too little data", "cannot tell", "holds"]
    outcomes = (check.outcome for check in ruled)
    outcome = (max if one_is_enough else min)(outcomes, key=precedence.index)
    return Verdict(id, claim, rule, outcome, ruled)


def _settled(check: Comparison, ways_to_hold: int, ways_to_fail: int) -> Check:
    """Widen the noise, so that several tries are no likelier than one to pass two errors."""
    supports = check.margin > 0
    tries = ways_to_hold if supports else ways_to_fail
    noise = -NormalDist().inv_cdf(NormalDist().cdf(-2) / tries) * check.error
    outcome: Ruling = "holds" if check.unless_contradicted else "cannot tell"
    if abs(check.margin) > noise:
        outcome = "holds" if supports else "does not hold"
    if math.isinf(noise):
        return Check(outcome, f"{check.numbers}; there are too few rows to know the noise.")
    size = f"{100 * noise:.1f} points" if check.in_points else f"{float(f'{noise:.2g}'):,g}"
    allowance = f", allowing for {tries} comparisons" if tries > 1 else ""
    return Check(outcome, f"{check.numbers}; noise {size}{allowance}.")


def needs(what: str) -> Check:
    return Check("too little data", f"Needs {what}.")


def worst(comparisons: Iterable[Comparison]) -> Comparison:
    """Let the least favourable stand for comparisons that must all be met."""
    ranked = sorted(comparisons, key=lambda each: each.score)
    return replace(ranked[0], worst_of=len(ranked))


def best(comparisons: Iterable[Comparison]) -> Comparison:
    """Let the most favourable stand for comparisons of which one is enough."""
    ranked = sorted(comparisons, key=lambda each: -each.score)
    return replace(ranked[0], best_of=len(ranked))


def clearly_above(name: str, value: Estimate, other_name: str, other: Estimate) -> Comparison:
    lead = value.mean - other.mean
    numbers = f"{name} {value} against {other_name} {other}, {100 * lead:+.1f} points"
    return Comparison(lead, value.error_against(other), numbers)


def clearly_below(name: str, value: Estimate, other_name: str, other: Estimate) -> Comparison:
    above = clearly_above(name, value, other_name, other)
    return replace(above, margin=-above.margin)


def with_slack(comparison: Comparison, points: float) -> Comparison:
    """Let the value of `clearly_above` fall short by up to so many points."""
    numbers = f"{comparison.numbers}, where the limit is -{points:g}"
    return replace(comparison, margin=comparison.margin + points / 100, numbers=numbers)


def unless_contradicted(comparison: Comparison) -> Comparison:
    return replace(comparison, unless_contradicted=True)
