"""The Markdown that MLflow shows at the top of a run's page."""

import re
from collections.abc import Mapping
from typing import Any

from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from layerscope.files import digest
from layerscope.profile import Profile
from layerscope.reports.exports import layer_numbers
from layerscope.reports.grouping import varying
from layerscope.reports.objectives import Objective
from layerscope.reports.sections import tally
from layerscope.reports.sweeps import settings_of, swept_parameters
from layerscope.reports.tables import number
from layerscope.runs import Run
from layerscope.tracking import layout

# Older servers refuse a longer tag.
LONGEST_NOTE = 5000
MOST_TRIALS = 10


def note_tags(known: Mapping[str, str], note: str) -> dict[str, str]:
    """Return the tags that set a run's note, or none if the user has written in it."""
    if (old := known.get(MLFLOW_RUN_NOTE)) and digest(old) != known.get(layout.NOTE):
        return {}
    if len(note) > LONGEST_NOTE:
        note = note[: LONGEST_NOTE - 3].rsplit("\n", 1)[0] + "\n\n…"
    return {MLFLOW_RUN_NOTE: note, layout.NOTE: digest(note)}


def profile_note(profile: Profile) -> str:
    """It names the layers, which the charts by depth can only number."""
    columns = {"Step": layer_numbers(profile), "Layer": profile.layers}
    for metric in (metric for metric in profile.metrics if metric.headline):
        columns[metric.heading] = [metric.text(value) for value in profile.values(metric)]
    best = f"The best layer is {plain(profile.best_layer)}. " if profile.best_layer else ""
    return (
        f"{best}Under Artifacts, `{layout.RESULTS_FOLDER}` has the figures in `report.html` and "
        f"all metrics in `{layout.LAYERS}`. A metric without a layer in its name has the layer as "
        f"its step:\n\n{_table(columns)}"
    )


def sweep_note(trials: list[Run], links: Mapping[str, str], optuna_study: str | None) -> str:
    """`links` has the address of each trial's run, by its name."""
    objective, swept = Objective.of(trials[0]), swept_parameters(trials)
    ranked = objective.ranked(trials)
    said = [tally(trials, "trial")]
    if ranked:
        said.append(
            f"The best is [{plain(ranked[0].name)}]({links[ranked[0].name]}), with "
            f"{plain(objective.name)} {objective.text(ranked[0])}."
        )
    if optuna_study:
        said.append(f"The Optuna study is {plain(optuna_study)}.")
    shared = ", ".join(f"{key} = {value}" for key, value in settings_of(trials).items())
    shown = (ranked or trials)[:MOST_TRIALS]
    columns: dict[str, Any] = {}
    for score in (objective, objective.on_test_rows):
        if score.finished(shown):
            columns[score.name] = [score.text(trial) for trial in shown]
    # Trials' names would make the table wider than the page.
    for key in [*swept, *{"seed"}.intersection(varying(trials))]:
        columns[key] = [number(trial.setting(key), ".4g") for trial in shown]
    table = _table(columns) if columns else ""
    return f"{' '.join(said)}\n\nAll trials have {plain(shared)}.\n\n{table}"


def plain(text: object) -> str:
    """Keep the user's text from being read as Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&~#$:@]", lambda m: f"&#{ord(m[0])};", " ".join(str(text).split()))


def _table(columns: Mapping[str, Any]) -> str:
    """As indented code, which holds any text. MLflow leaves no room between a table's columns."""
    rows = [
        [" ".join(str(c).split()) for c in row]
        for row in [columns, *zip(*columns.values(), strict=True)]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"    {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
