"""Whatever was tracked gives a report that lists every run, and merges none that differ."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from layerscope.reports.content import sections
from layerscope.reports.exports import exports
from layerscope.reports.page import render_report
from layerscope.studies import STUDIES
from tests.reports.builders import geometry, model, montavon_study, oyallon_study, trial

STATUSES = ["complete"] * 4 + ["failed", "pruned", "running", "missing"]
GEOMETRY = {depth: geometry(depth) for depth in (7, 13)}


def random_runs(seed):
    random = np.random.default_rng(seed)

    def one_of(*values):
        return values[random.integers(len(values))]

    def some_of(*values):
        return [v for v in values if random.random() < 0.5] or [values[0]]

    axes = {
        "depth": some_of(13, 7),
        "seed": some_of(0, 1, 2),
        "nonlinearity": some_of("relu", "signed_sqrt"),
        "learning_rate": some_of(0.1, 0.01),
        "sweep": some_of("a", "b"),
        "data_hash": some_of("abc", "abd"),
    }
    widths, degrees = some_of(1, 4, 8, 32), some_of(0.4, 0, 0.7, 1)
    runs = []
    for _ in range(random.integers(12)):
        params, width = {key: one_of(*values) for key, values in axes.items()}, one_of(*widths)
        run = trial(
            width,
            int(width * one_of(*degrees)),
            one_of(0, 0.5, 1),
            validated=one_of(None, 0.5),
            **params,
        )
        run.profile = GEOMETRY[params["depth"]]
        runs.append(run)
    runs += [run for run in montavon_study() if random.random() < seed % 3 / 3]
    runs += [model("m", random.random(one_of(1, 3))) for _ in range(random.integers(3))]
    for number, run in enumerate(runs):
        run.name, run.status = f"run{number:02}", one_of(*STATUSES)
        if run.status != "complete":
            run.scores, run.profile = (
                one_of({}, run.scores) if run.status == "missing" else {},
                None,
            )
        elif random.random() < 0.3:
            run.profile = None
        elif random.random() < 0.5:
            table, kept = run.profile.table, some_of(*run.profile.table["metric"].unique())
            run.profile = replace(run.profile, table=table[table["metric"].isin(kept)])
    return runs


@pytest.mark.parametrize("seed", range(120))
def test_every_run_is_in_the_report(seed):
    runs = random_runs(seed)
    content = sections(runs, STUDIES)
    rows = [
        row.cells.get("Run", "") for part in content for table in part.tables for row in table.rows
    ]
    shown = " ".join([*rows, *(part.title for part in content)])
    assert [run.name for run in runs if run.name not in shown] == []
    assert len(pd.read_csv(io.BytesIO(exports(runs, content, STUDIES)["runs.csv"]))) == len(runs)
    # Drawing takes far longer than all the rest.
    if seed < 10:
        assert render_report(runs, STUDIES).count("<section") == len(content)


@pytest.mark.parametrize("setting", ["data_hash", "version", "probes.max_rows", "a_later_key"])
@pytest.mark.parametrize("study", [oyallon_study, montavon_study])
def test_runs_that_differ_in_any_setting_are_judged_apart(study, setting):
    first, second = study(), study()
    for run in second:
        run.params |= {setting: "other", "seed": 1}
    judged = [part for part in sections(first + second, STUDIES) if part.verdicts]
    assert [part.verdicts for part in judged] == [
        part.verdicts for part in sections(first, STUDIES) if part.verdicts
    ] * 2
    assert "other" in judged[1].title


def test_a_sweep_on_two_versions_of_its_data_has_two_winners():
    runs = [trial(8, 8, 0.9, validated=0.9), trial(8, 8, 0.6, validated=0.6, data_hash="new")]
    winners = json.loads(exports(runs, [], STUDIES)["metrics.json"])["sweeps"]
    assert {name: best["test_accuracy"] for name, best in winners.items()} == {
        "grid (data version abc)": 0.9,
        "grid (data version new)": 0.6,
    }
