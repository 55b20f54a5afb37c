import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from layerscope.history import curve_points
from layerscope.metrics import Metric
from layerscope.reports.exports import exports
from layerscope.reports.page import render_report
from layerscope.reports.sections import Presenter
from layerscope.reports.sweeps import sweep_section
from layerscope.runs import Run
from layerscope.tracking.importances import add_importances
from layerscope.tracking.notes import sweep_note
from tests.reports.builders import accuracy_curves, model, results

LOSS = {"objective": "my/loss", "direction": "minimize"}


def trial(number, searched, scores, curves=None, status="complete", **params):
    layers = [f"block{at}" for at in range(len(curves["rankme"]))] if curves else []
    return Run(
        f"mine/{number}",
        "custom",
        status,
        params={"sweep": "mine", "dataset": "leaves", "seed": 0, **searched, **params},
        scores=scores,
        profile=curves and results(layers, curves),
        searched=searched,
    )


def search(count=24, depths=(4,)):
    """The loss follows the rate alone, and the rank of the last layer follows the loss."""
    random, trials = np.random.default_rng(0), []
    for number in range(count):
        rate, depth = float(10 ** random.uniform(-4, -1)), depths[number % len(depths)]
        cell = {"rate": rate, "act": ["relu", "<b>gelu"][number % 2], "depth": depth}
        loss = abs(np.log10(rate) + 2)
        curves = {"rankme": [*random.random(depth - 1), 9 - loss]}
        curves |= accuracy_curves(random.random(depth))
        trials.append(trial(number, cell, {"my/loss": loss}, curves, **LOSS))
    return trials


def lessons(trials):
    add_importances(trials)
    section = sweep_section("mine", trials, Presenter())
    return section, {chart.name: chart for chart in section.charts}


def points(plot):
    return {line.label: list(zip(line.x, line.y, strict=True)) for line in plot.lines}


def test_a_users_own_score_is_minimised_and_drawn_against_each_parameter():
    trials = search()
    best = min(trials, key=lambda each: each.scores["my/loss"])
    early = trial(98, {"rate": 1.0, "act": "relu"}, {"my/loss": 0.0}, None, "pruned", **LOSS)
    failed = trial(99, {"rate": 9.0, "act": "relu"}, {}, None, "failed", **LOSS)
    for each in (early, failed):
        each.searched["depth"] = each.params["depth"] = 4
    section, charts = lessons([*trials, early, failed])
    assert section.headlines[1].startswith(f"The best by my/loss is {best.name} (")
    assert section.tables[0].rows[0].mark == "best"
    rate, act = charts["parameters"].panels
    assert (rate.x.log, list(act.x.ticks.values())) == (True, ["<b>gelu", "relu"])
    assert points(rate)["best trial"] == [(best.params["rate"], best.scores["my/loss"])]
    assert (points(rate)["pruned trial"], rate.absent) == ([(1, 0)], [9])
    assert len(points(rate)["complete trial"]) == len(trials) - 1
    numbers = json.loads(exports(trials, [], {})["metrics.json"])["sweeps"]["mine"]
    assert numbers["my/loss"] == pytest.approx(best.scores["my/loss"], abs=1e-5)
    assert numbers["rate"] == pytest.approx(best.params["rate"], rel=1e-4)
    assert "<b>gelu" not in render_report(trials[:7])


def test_a_regression_names_its_score():
    scores = [{"validation_r2": value, "test_r2": value - 0.1} for value in (0.5, 0.75)]
    trials = [trial(n, {"n": n}, own, objective="validation_r2") for n, own in enumerate(scores)]
    section, _ = lessons(trials)
    assert section.headlines[1] == (
        "The best on validation rows is mine/1 (n = 1): R² 0.75 there and 0.65 on the test rows "
        "of leaves."
    )
    assert section.tables[0].rows[0].cells["Validation R²"] == "0.75"


def test_the_importances_are_the_shares_of_the_variance():
    """On a full grid, the variance of a sum of effects is the sum of their variances."""
    effects = {"a": [0, 1, 2, 3], "b": [0, 2, 0, 1], "unused": [0, 0, 0]}
    cells = [dict(zip(effects, cell, strict=True)) for cell in np.ndindex(4, 4, 3)]
    trials = [
        trial(
            number,
            {key: f"choice {at}" for key, at in cell.items()} | {"a": cell["a"]},
            {"my/loss": sum(effects[key][at] for key, at in cell.items())},
            **LOSS,
        )
        for number, cell in enumerate(cells)
    ]
    dots = lessons(trials)[1]["importances"].panels[0]
    drawn = {dots.y.ticks[y]: x for x, y in zip(dots.lines[-1].x, dots.lines[-1].y, strict=True)}
    variances = {key: np.var(effect) for key, effect in effects.items()}
    shares = {key: value / sum(variances.values()) for key, value in variances.items()}
    assert drawn == pytest.approx(shares, abs=0.12)


@pytest.mark.parametrize(("depths", "place"), [((4,), "block3"), ((3, 7), "100% of depth")])
def test_the_measure_that_follows_the_score_is_named_and_no_other(depths, place):
    trials = search(depths=depths)
    section, charts = lessons(trials)
    (finding,) = section.findings
    assert f"at {place} (rank correlation -1.00, p = 0.0001)." in finding
    assert finding.count("rank correlation") == 1
    by_rate = charts["layers-by-rate"]
    colours = [look.colour for look in by_rate.legend.values()]
    shade = {line.runs: colours.index(line.look.colour) for line in by_rate.panels[1].lines}
    in_order = [shade[each.name] for each in sorted(trials, key=lambda each: each.params["rate"])]
    assert in_order == [0] * 6 + [1] * 6 + [2] * 6 + [3] * 6


def test_seeds_of_one_setting_are_no_further_evidence():
    """Each setting has a level of its own in both, with no link between the two."""
    random, found = np.random.default_rng(0), 0
    for _ in range(40):
        trials = [
            trial(
                f"{width}-{seed}",
                {"width": width, "seed": seed},
                {"validation_accuracy": score + random.normal(0, 0.01)},
                {"rankme": ranks + random.normal(0, 0.01, 3)},
            )
            for width, score, ranks in zip(
                range(6), random.random(6), random.random((6, 3)), strict=True
            )
            for seed in range(3)
        ]
        (finding,) = sweep_section("mine", trials, Presenter()).findings
        assert finding.startswith(("Across 6 settings", "The sweep has 6 settings"))
        found += "these go with" in finding
    assert found <= 6


def test_the_best_trials_layers_are_mapped_by_epoch():
    trials = search(3)
    for each in trials:
        table = each.profile.table
        steps = (table.assign(step=step, value=table["value"] * step) for step in (0, 1, 5))
        each.history = pd.concat(steps)
    best = min(trials, key=lambda each: each.scores["my/loss"])
    chart = lessons(trials)[1]["layer-by-epoch"]
    assert best.name in chart.how_to_read
    assert list(chart.panels[1].x.ticks.values()) == ["0", "1", "5"]
    assert chart.panels[1].values == pytest.approx(
        np.outer(best.profile.values("rankme"), [0, 1, 5])
    )


def test_runs_csv_keeps_namesakes_apart_with_their_own_numbers_and_best_layer():
    runs = [model("best.pt", [0.5, 0.9, 0.6]), model("best.pt", [0.5, 0.6, 0.8])]
    for run, folder in zip(runs, ("exp1", "exp2"), strict=True):
        run.params = {"weights": folder, "status": "draft", "loss": "l2", "sweep": "theirs"}
        run.scores = {"loss": 0.25}
    files = exports(runs, [], {})
    table = pd.read_csv(io.BytesIO(files["runs.csv"]))
    names = ["best.pt (weights exp1)", "best.pt (weights exp2)"]
    assert table["run"].tolist() == list(json.loads(files["metrics.json"])["models"]) == names
    assert table[["best_layer", "best_layer_linear_accuracy"]].to_numpy().tolist() == [
        ["block1", 0.9],
        ["block2", 0.8],
    ]
    own = table.loc[0, ["status", "own_status", "loss", "score_loss"]].tolist()
    assert own == ["complete", "draft", "l2", 0.25]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text("ab./[]#é @", max_size=4), min_size=1, max_size=6, unique=True))
def test_any_layer_has_a_key_of_its_own_that_mlflow_takes(layers):
    table = results(layers, {"m": range(len(layers))}).table.assign(step=3)
    logged = {key: value for key, _, value in curve_points(table, [Metric("m")])}
    assert list(logged.values()) == list(range(len(layers)))
    for key in logged:
        _validate_metric_name(key)


def test_a_users_text_stays_text_in_a_sweeps_note():
    cells = [{"act": "![x](http://host.invalid/x)\n\n<img>"}, {"act": "relu"}]
    trials = [
        trial(n, cell, {"validation_accuracy": n}, by="[a](b)") for n, cell in enumerate(cells)
    ]
    note = sweep_note(trials, {"mine/1": "#/best"}, None)
    assert "The best is [mine/1](#/best)" in note
    assert "[a]" not in note
    assert [line[:4] for line in note.splitlines() if "<img>" in line] == ["    "]
