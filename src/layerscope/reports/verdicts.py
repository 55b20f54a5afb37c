"""A claim's verdict, and the checks behind it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from layerscope.reports.statistics import Estimate

Ruling = Literal["holds", "does not hold", "too little data"]
RULINGS: tuple[Ruling, ...] = ("holds", "does not hold", "too little data")


@dataclass(frozen=True)
class Check:
    passed: bool | None  # None: the runs that it needs are not there
    numbers: str


@dataclass(frozen=True)
class Verdict:
    id: str
    claim: str
    rule: str
    outcome: Ruling
    checks: list[Check]


def judge(
    id: str, claim: str, rule: str, checks: Iterable[Check], one_is_enough: bool = False
) -> Verdict:
    """One failed check refutes a claim, even where another lacks its runs."""
    checks = list(checks)
    passed = {check.passed for check in checks}
    outcome: Ruling
    if passed == {True} or (one_is_enough and True in passed):
        outcome = "holds"
    elif False in passed:
        outcome = "does not hold"
    else:
        outcome = "too little data"
    return Verdict(id, claim, rule, outcome, checks)


def needs(what: str) -> Check:
    return Check(None, f"Needs {what}.")


def compared(name: str, value: Estimate, other_name: str, other: Estimate) -> str:
    return f"{name} {value} against {other_name} {other} ({value.gap(other)})."


def clearly_above(name: str, value: Estimate, other_name: str, other: Estimate) -> Check:
    return Check(value.clearly_above(other), compared(name, value, other_name, other))


def clearly_below(name: str, value: Estimate, other_name: str, other: Estimate) -> Check:
    return Check(other.clearly_above(value), compared(name, value, other_name, other))
