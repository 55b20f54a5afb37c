"""A sweep of any study: its winner, and a table with whichever parameters vary."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from layerscope.reports.charts import Axis, Chart, Line, Look, Plot, nth_look
from layerscope.reports.grouping import best_trial, grouped, is_scored, named_apart, sharing
from layerscope.reports.sections import Presenter, Section, data_notes, tally
from layerscope.reports.tables import Table, number, run_row
from layerscope.runs import Run


def sweeps(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Return the trials by sweep. Other data or other shared settings make another sweep."""

    def setting(run: Run) -> tuple[Any, ...]:
        probed = sorted(item for item in run.params.items() if item[0].startswith("probes."))
        return run.study, run.group, *sharing("sweep", "dataset", "data_hash")(run), *probed

    def name(run: Run) -> str:
        sweep, dataset = sharing("sweep", "dataset")(run)
        return f"{sweep}" if len(datasets[sweep]) == 1 else f"{sweep} on {dataset}"

    trials = [run for run in runs if "sweep" in run.params]
    by_name = grouped(trials, lambda run: run.params["sweep"])
    datasets = {sweep: grouped(own, sharing("dataset")) for sweep, own in by_name.items()}
    return named_apart(grouped(trials, setting).values(), name)


def described(params: Mapping[str, Any], keys: Iterable[str], study: Presenter) -> str:
    named = ((study.headings.get(key, key.replace("_", " ")), params.get(key)) for key in keys)
    return ", ".join(
        f"{name} = {number(value, '.4g')}" for name, value in named if value is not None
    )


def sweep_section(name: str, trials: list[Run], study: Presenter) -> Section:
    keys = dict.fromkeys(key for trial in trials for key in trial.params)
    varying = [key for key in keys if len({repr(trial.params.get(key)) for trial in trials}) > 1]
    columns = list(dict.fromkeys([*study.axes, *varying]))
    shared = [key for key in keys if key not in (*columns, "sweep", "data_hash")]
    headlines, dataset = [tally(trials, "trial")], trials[0].params["dataset"]
    accuracies = [trial.scores["test_accuracy"] for trial in trials if is_scored(trial)]
    if best := best_trial(trials):
        settings = f" ({described(best.params, columns, study)})" if columns else ""
        headlines.append(
            f"The best on validation rows is {best.name}{settings}: "
            f"{best.scores['validation_accuracy']:.1%} there and "
            f"{best.scores['test_accuracy']:.1%} on the test rows of {dataset}."
        )
    elif accuracies:
        spread = " to ".join(dict.fromkeys(f"{pick(accuracies):.1%}" for pick in (min, max)))
        headlines.append(
            f"Test accuracy on {dataset}: {spread}. No rows were held out for validation, so no "
            "trial is picked as the best."
        )
    rows = [
        run_row(trial, _cells(trial, columns, study), trial is best)
        for trial in sorted(trials, key=sharing(*study.axes))
    ]
    caption = f"All trials: {described(trials[0].params, shared, study)}."
    if any(row.cells["Published"] for row in rows):
        caption += " Published accuracies are the paper's, with its own recipe and budget."
    charts, tables = list(_learning_rate_chart(trials)), [Table(caption, rows)]
    notes = data_notes(trials)
    return Section(
        f"Sweep “{name}”", f"sweep-{name}", headlines, notes=notes, charts=charts, tables=tables
    )


def _cells(trial: Run, columns: list[str], study: Presenter) -> dict[str, str]:
    headings = {key: study.headings.get(key, key.replace("_", " ").capitalize()) for key in columns}
    return {
        "Test": number(trial.scores.get("test_accuracy"), ".2%"),
        "Published": number(study.published(trial), ".1%"),
        "Validation": number(trial.scores.get("validation_accuracy"), ".2%"),
        **{heading: number(trial.params.get(key), ".4g") for key, heading in headings.items()},
        "Parameters": number(trial.scores.get("parameters"), ",.0f"),
        "Images/s": number(trial.scores.get("images_per_second"), ",.0f"),
    }


def _learning_rate_chart(trials: list[Run]) -> Iterator[Chart]:
    """Show a search over the learning rate, whose trials the other charts leave out."""
    trials = [trial for trial in trials if "learning_rate" in trial.params]
    done = [trial for trial in trials if is_scored(trial, "validation_accuracy")]
    rates = [float(trial.params["learning_rate"]) for trial in done]
    if len(set(rates)) < 2:
        return
    accuracies = [trial.scores["validation_accuracy"] for trial in done]
    unfinished = [float(t.params["learning_rate"]) for t in trials if t.status != "complete"]
    yield Chart(
        "learning-rate",
        "Trials by learning rate",
        "Each point is a trial. Its other parameters may differ too: the table has them.",
        [
            Plot(
                Axis("Learning rate (log scale)", log=True),
                Axis("Validation accuracy", percent=True),
                [Line(rates, accuracies, Look(nth_look(0).colour, "o", "none"), "complete trial")],
                absent=unfinished,
            )
        ],
    )
