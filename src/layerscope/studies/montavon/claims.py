"""Verdicts M1 to M4, on the claims of Montavon, Braun and Müller (2010)."""

import math
from collections.abc import Iterator

from layerscope.reports.statistics import Estimate
from layerscope.reports.verdicts import (
    Check,
    Comparison,
    Verdict,
    best,
    clearly_above,
    clearly_below,
    judge,
    needs,
    unless_contradicted,
    worst,
)
from layerscope.studies.montavon.cohorts import NETWORKS, TRAININGS, Cohort

STRUCTURED = ("cnn", "pmlp")
LAST_HIDDEN = 3


def verdicts(cohort: Cohort) -> list[Verdict]:
    return [
        judge(
            "M1",
            "Trained on the target task, the representation improves layer after layer.",
            "In each network e(16) never clearly rises, and ends clearly below the input's.",
            _improves(cohort),
        ),
        judge(
            "M2",
            "Untrained, the first layers of the CNN and PMLP help, and those of the MLP harm.",
            "e(16) is clearly below the input's at layer 1 of the CNN and PMLP, and clearly above "
            "it at the MLP's layer 3.",
            _structure_helps(cohort),
        ),
        judge(
            "M3",
            "The alternate task transfers for the CNN and PMLP, and harms the MLP.",
            "Their best hidden e(16) is clearly below the input's, and the MLP's layer 3 is "
            "clearly above the untrained MLP's.",
            _transfers(cohort),
        ),
        judge(
            "M4",
            "The CNN and PMLP postpone discrimination.",
            "Layer 1's share of the whole fall in e(16) is clearly largest for the MLP.",
            _postpones(cohort),
        ),
    ]


def _missing(network: str, training: str) -> Check:
    return needs(f"e(16) at every layer of the {NETWORKS[network]} ({TRAININGS[training]})")


def _improves(cohort: Cohort) -> Iterator[Check | Comparison]:
    for network, name in NETWORKS.items():
        if not (e := cohort.errors(network, "target")):
            yield _missing(network, "target")
            continue
        steps = (
            clearly_below(f"{name}, worst step, layer {i}:", e[i], "before:", e[i - 1])
            for i in range(1, len(e))
        )
        yield unless_contradicted(worst(steps))
        yield clearly_below(f"{name}, last layer:", e[-1], "input:", e[0])


def _structure_helps(cohort: Cohort) -> Iterator[Check | Comparison]:
    for network in STRUCTURED:
        if e := cohort.errors(network, "none"):
            yield clearly_below(f"{NETWORKS[network]}, layer 1:", e[1], "input:", e[0])
        else:
            yield _missing(network, "none")
    if e := cohort.errors("mlp", "none"):
        yield clearly_above("MLP, layer 3:", e[LAST_HIDDEN], "input:", e[0])
    else:
        yield _missing("mlp", "none")


def _transfers(cohort: Cohort) -> Iterator[Check | Comparison]:
    for network in STRUCTURED:
        if e := cohort.errors(network, "alternate"):
            yield best(
                clearly_below(f"{NETWORKS[network]}, layer {i}:", e[i], "input:", e[0])
                for i in range(1, LAST_HIDDEN + 1)
            )
        else:
            yield _missing(network, "alternate")
    trained, untrained = cohort.errors("mlp", "alternate"), cohort.errors("mlp", "none")
    if trained and untrained:
        yield clearly_above(
            "MLP, layer 3:", trained[LAST_HIDDEN], "untrained:", untrained[LAST_HIDDEN]
        )
    else:
        yield _missing("mlp", "none" if trained else "alternate")


def _first_share(e: list[Estimate]) -> tuple[float, float]:
    """Return layer 1's share of the whole fall, and its standard error to first order."""
    fall = e[0].mean - e[-1].mean
    share = (e[0].mean - e[1].mean) / fall
    return share, math.hypot((1 - share) * e[0].error, e[1].error, share * e[-1].error) / fall


def _postpones(cohort: Cohort) -> Iterator[Check | Comparison]:
    shares = {}
    for network, name in NETWORKS.items():
        if not (e := cohort.errors(network, "target")):
            yield _missing(network, "target")
        elif e[0].clearly_above(e[-1]):
            shares[network] = _first_share(e)
        else:
            numbers = f"The {name}'s e(16) goes from {e[0]} to {e[-1]}, which is no clear fall."
            yield Check("cannot tell", numbers)
    for network in STRUCTURED:
        if network in shares and "mlp" in shares:
            (plain, error), (share, other_error) = shares["mlp"], shares[network]
            yield Comparison(
                plain - share,
                math.hypot(error, other_error),
                f"Layer 1 makes {plain:.0%} of the MLP's fall, and {share:.0%} of the "
                f"{NETWORKS[network]}'s",
            )
