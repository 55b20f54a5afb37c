"""Verdicts M1 to M4, on the claims of Montavon, Braun and Müller (2010)."""

from collections.abc import Iterator

from layerscope.reports.verdicts import (
    Check,
    Verdict,
    clearly_above,
    clearly_below,
    compared,
    judge,
    needs,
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
            "Layer 1's share of the whole fall in e(16) is largest for the MLP.",
            _postpones(cohort),
        ),
    ]


def _missing(network: str, training: str) -> Check:
    return needs(f"e(16) at every layer of the {NETWORKS[network]} ({TRAININGS[training]})")


def _improves(cohort: Cohort) -> Iterator[Check]:
    for network, name in NETWORKS.items():
        if not (e := cohort.errors(network, "target")):
            yield _missing(network, "target")
            continue
        worst = max(
            range(1, len(e)), key=lambda i: e[i].mean - e[i - 1].mean - e[i].noise(e[i - 1])
        )
        step = compared(f"{name}, worst step, layer {worst}:", e[worst], "before:", e[worst - 1])
        yield Check(not e[worst].clearly_above(e[worst - 1]), step)
        yield clearly_below(f"{name}, last layer:", e[-1], "input:", e[0])


def _structure_helps(cohort: Cohort) -> Iterator[Check]:
    for network in STRUCTURED:
        if e := cohort.errors(network, "none"):
            yield clearly_below(f"{NETWORKS[network]}, layer 1:", e[1], "input:", e[0])
        else:
            yield _missing(network, "none")
    if e := cohort.errors("mlp", "none"):
        yield clearly_above("MLP, layer 3:", e[LAST_HIDDEN], "input:", e[0])
    else:
        yield _missing("mlp", "none")


def _transfers(cohort: Cohort) -> Iterator[Check]:
    for network in STRUCTURED:
        if e := cohort.errors(network, "alternate"):
            best = min(range(1, LAST_HIDDEN + 1), key=lambda layer: e[layer].mean)
            yield clearly_below(f"{NETWORKS[network]}, layer {best}:", e[best], "input:", e[0])
        else:
            yield _missing(network, "alternate")
    trained, untrained = cohort.errors("mlp", "alternate"), cohort.errors("mlp", "none")
    if trained and untrained:
        yield clearly_above(
            "MLP, layer 3:", trained[LAST_HIDDEN], "untrained:", untrained[LAST_HIDDEN]
        )
    else:
        yield _missing("mlp", "none" if trained else "alternate")


def _postpones(cohort: Cohort) -> Iterator[Check]:
    shares = {}
    for network, name in NETWORKS.items():
        if not (e := cohort.errors(network, "target")):
            yield _missing(network, "target")
        elif e[-1].mean >= e[0].mean:
            yield needs(f"a fall in the {name}'s e(16), which goes from {e[0]} to {e[-1]}")
        else:
            shares[network] = (e[0].mean - e[1].mean) / (e[0].mean - e[-1].mean)
    for network in STRUCTURED:
        if network in shares and "mlp" in shares:
            yield Check(
                shares["mlp"] > shares[network],
                f"Layer 1 makes {shares['mlp']:.0%} of the MLP's fall, and "
                f"{shares[network]:.0%} of the {NETWORKS[network]}'s.",
            )
