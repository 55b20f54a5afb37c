"""A sweep of any study: its winner, what it teaches, and a table of its trials."""

from collections.abc import Iterable, Mapping
from typing import Any

from layerscope.reports.grouping import best_trial, grouped, named_apart, sharing, varying
from layerscope.reports.history_charts import history_charts
from layerscope.reports.objectives import Objective
from layerscope.reports.parameter_charts import parameter_charts
from layerscope.reports.predictors import predictors
from layerscope.reports.sections import Presenter, Section, data_notes, tally
from layerscope.reports.tables import Table, number, run_row
from layerscope.runs import OWN_MODEL, Run


def sweeps(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Return the trials by sweep. Other data or other shared settings make another sweep."""

    def setting(run: Run) -> tuple[Any, ...]:
        probed = sorted(item for item in run.params.items() if item[0].startswith("probes."))
        return run.study, run.group, *sharing("sweep", "dataset", "data_hash")(run), *probed

    def name(run: Run) -> str:
        sweep, dataset = sharing("sweep", "dataset")(run)
        return f"{sweep}" if len(datasets[sweep]) == 1 else f"{sweep} on {dataset}"

    trials = [run for run in runs if "sweep" in run.params and run.study != OWN_MODEL]
    by_name = grouped(trials, lambda run: run.params["sweep"])
    datasets = {sweep: grouped(own, sharing("dataset")) for sweep, own in by_name.items()}
    return named_apart(grouped(trials, setting).values(), name)


def swept_parameters(trials: list[Run]) -> list[str]:
    """Return those that vary, but for the seed and any that merely follow from the others."""
    searched = dict.fromkeys(key for trial in trials for key in trial.searched)
    return [
        key
        for key in searched or varying(trials)
        if key != "seed" and len({repr(trial.setting(key)) for trial in trials}) > 1
    ]


def settings_of(trials: list[Run]) -> dict[str, Any]:
    """Return the parameters that all trials share."""
    left_out = {*varying(trials), "sweep", "data_hash"}
    return {k: v for k, v in trials[0].params.items() if k not in left_out and v is not None}


def described(params: Mapping[str, Any], keys: Iterable[str], study: Presenter) -> str:
    named = ((_name(key, study), params.get(key)) for key in keys)
    return ", ".join(
        f"{name} = {number(value, '.4g')}" for name, value in named if value is not None
    )


def _name(key: str, study: Presenter) -> str:
    return study.headings.get(key, key.replace("_", " "))


def sweep_section(name: str, trials: list[Run], study: Presenter) -> Section:
    columns = list(dict.fromkeys([*study.axes, *varying(trials)]))
    swept, best = swept_parameters(trials), best_trial(trials)
    objective = Objective.of(trials[0])
    section = Section(f"Sweep “{name}”", f"sweep-{name}", notes=data_notes(trials))
    section.headlines = [tally(trials, "trial"), *_outcome(trials, best, columns, study)]
    section.findings, charts = predictors(trials, swept)
    section.charts = [*parameter_charts(trials, {key: _name(key, study) for key in swept}), *charts]
    watched = (t for t in [*objective.ranked(trials), *trials] if t.history is not None)
    section.charts += history_charts(next(watched, trials[0]))
    # A paper's trials keep the order of its axes. Otherwise the best come first.
    ranks = {id(trial): rank for rank, trial in enumerate(objective.ranked(trials))}
    ordered = sorted(
        trials, key=lambda trial: 0 if study.axes else ranks.get(id(trial), len(ranks))
    )
    rows = [
        run_row(trial, _cells(trial, columns, study), trial is best)
        for trial in sorted(ordered, key=sharing(*study.axes))
    ]
    shared = [key for key in settings_of(trials) if key not in columns]
    caption = f"All trials: {described(trials[0].params, shared, study)}."
    if any(row.cells["Published"] for row in rows):
        caption += " Published accuracies are the paper's, with its own recipe and budget."
    section.tables = [Table(caption, rows)]
    return section


def _outcome(
    trials: list[Run], best: Run | None, columns: list[str], study: Presenter
) -> list[str]:
    objective, dataset = Objective.of(trials[0]), trials[0].params["dataset"]
    test = objective.on_test_rows
    if best:
        which = best.name + (f" ({described(best.params, columns, study)})" if columns else "")
        if test == objective or not test.text(best):
            return [f"The best by {objective.name} is {which}: {objective.text(best)}."]
        score = "" if objective.is_share else objective.name.removeprefix("validation ") + " "
        return [
            f"The best on validation rows is {which}: {score}{objective.text(best)} there and "
            f"{test.text(best)} on the test rows of {dataset}."
        ]
    if not (scored := sorted(test.finished(trials), key=test.value)):
        return []
    spread = " to ".join(dict.fromkeys(map(test.text, (scored[0], scored[-1]))))
    return [
        f"T{test.name[1:]} on {dataset}: {spread}. No rows were held out for validation, so no "
        "trial is picked as the best."
    ]


def _cells(trial: Run, columns: list[str], study: Presenter) -> dict[str, str]:
    objective = Objective.of(trial)
    scores = {"Test": objective.on_test_rows, "Validation": objective}
    if not objective.is_share:
        scores = {score.name[0].upper() + score.name[1:]: score for score in scores.values()}
    cells = {heading: score.text(trial, 2) for heading, score in scores.items()}
    cells["Published"] = number(study.published(trial), ".1%")
    sizes = {
        "Parameters": number(trial.scores.get("parameters"), ",.0f"),
        "Images/s": number(trial.scores.get("images_per_second"), ",.0f"),
    }
    for key in columns:
        heading = study.headings.get(key, key.replace("_", " ").capitalize())
        is_taken = heading in (*cells, *sizes, "Run", "Status", "Reason")
        cells[f"{key} (set)" if is_taken else heading] = number(trial.params.get(key), ".4g")
    return cells | sizes
