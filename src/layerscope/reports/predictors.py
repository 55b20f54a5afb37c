"""Which layer measures go with the score, across the trials of a sweep."""

from collections.abc import Sequence

import numpy as np

from layerscope.evidence import FALSE_RATE
from layerscope.metrics import Metric
from layerscope.profile import Profile
from layerscope.reports.charts import GREY, Axis, Chart, Line, Look, Plot, layer_axis, nth_look
from layerscope.reports.correlations import correlations
from layerscope.reports.grouping import grouped, shared_metrics
from layerscope.reports.objectives import Objective
from layerscope.reports.sections import counted
from layerscope.runs import Run

FEWEST_SETTINGS = 6
MOST_NAMED = 4


def predictors(trials: list[Run], swept: Sequence[str]) -> tuple[list[str], list[Chart]]:
    """Return the findings and their chart, or nothing for a sweep of only a few trials."""
    objective = Objective.of(trials[0])
    probed = [trial for trial in objective.finished(trials) if trial.profile]
    # Seeds of one setting are alike in everything, and would pass for independent evidence.
    cells = list(grouped(probed, lambda t: repr([*map(t.setting, swept)] or id(t))).values())
    units = counted(len(cells), "trial" if len(cells) == len(probed) else "setting")
    too_few = (
        f"The sweep has {units} with a profile, which is too few to tell what in the layers goes "
        f"with {objective.name}."
    )
    if not (metrics := shared_metrics(probed)):
        return [], []
    if len(cells) < FEWEST_SETTINGS:
        return [too_few] if len(trials) >= FEWEST_SETTINGS else [], []
    places = _places([trial.profile for trial in probed if trial.profile])
    measures = [np.mean([_measured(t, metrics, len(places)) for t in cell], 0) for cell in cells]
    scores = [np.mean([objective.value(trial) for trial in cell]) for cell in cells]
    found = correlations(np.reshape(measures, (len(cells), -1)), np.array(scores))
    if not (tested := int(np.isfinite(found.rho).sum())):
        return [], []
    rho, p, clear = (v.reshape(len(metrics), -1) for v in (found.rho, found.p, found.clear))
    if found.by_chance >= 1:
        return [too_few], []
    strength = np.nan_to_num(np.abs(rho))
    named = [
        f"{metrics[row].title} at {places[at]} (rank correlation {rho[row, at]:+.2f}, "
        f"p = {p[row, at]:.2g})"
        for row in np.argsort(-strength.max(axis=1), kind="stable")[:MOST_NAMED]
        if clear[row, (at := strength[row].argmax())]
    ]
    finding = (
        f"Across {units}, these go with {objective.name} beyond chance: {'; '.join(named)}. "
        "That shows no cause: the parameters may drive both."
        if named
        else f"Across {units}, no layer measure goes with {objective.name} beyond chance. That "
        f"is no proof of none: it would take a rank correlation over {found.by_chance:.2f}."
    )
    xs, edge = np.arange(len(places)), np.full(len(places), found.by_chance)
    lines = [Line(xs, 0 * edge, Look(GREY, dash="dotted"), "within chance", (-edge, edge))]
    lines += [
        Line(xs, rho[row], nth_look(row), metric.title)
        for row, metric in enumerate(metrics)
        if np.isfinite(rho[row]).any()
    ]
    reading = (
        f"Spearman's correlation over {units} that ran to the end"
        f"{', each the mean of its seeds' if len(cells) < len(probed) else ''}. If no measure had "
        f"any link to the score, one of these {tested} points would still leave the grey band in "
        f"{FALSE_RATE:.0%} of sweeps. The p-values allow for that many too. A probe's score in the "
        "last layers is nearly the network's own, so look at the earlier ones."
    )
    plot = Plot(layer_axis(places), Axis("Rank correlation", limits=(-1.05, 1.05)), lines)
    title = f"Layer measures against {objective.name}"
    return [finding], [Chart("predictors", title, reading, [plot])]


def _places(profiles: list[Profile]) -> list[str]:
    """Networks with different layers are compared at the same shares of their depth."""
    if all(profile.layers == profiles[0].layers for profile in profiles):
        return profiles[0].layers
    count = min(len(profile.layers) for profile in profiles)
    return [f"{share:.0%} of depth" for share in np.linspace(1, 0, count)[::-1]]


def _measured(trial: Run, metrics: list[Metric], count: int) -> np.ndarray:
    assert trial.profile
    nearest = np.linspace(len(trial.profile.layers) - 1, 0, count)[::-1].round().astype(int)
    return np.array([trial.profile.values(metric)[nearest] for metric in metrics])
