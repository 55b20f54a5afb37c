"""What the report says, section by section. `page` lays it out."""

import re
from collections import Counter
from dataclasses import dataclass, field

from layerscope.reports.charts import Chart
from layerscope.reports.cohorts import (
    OPTIMISER_SETTINGS,
    Cell,
    MontavonCohort,
    OyallonCohort,
    best_trial,
    is_scored,
    montavon_cohorts,
    oyallon_cohorts,
    sweeps,
)
from layerscope.reports.comparison_charts import (
    MOST_COLOURED,
    MOST_DRAWN,
    Profile,
    comparison_charts,
)
from layerscope.reports.curves import Curves
from layerscope.reports.findings import findings, leading_accuracy, undefined_metrics
from layerscope.reports.layer_charts import oyallon_layer_charts, profile_charts
from layerscope.reports.montavon_charts import montavon_charts
from layerscope.reports.montavon_claims import montavon_verdicts
from layerscope.reports.oyallon_claims import oyallon_verdicts
from layerscope.reports.samples import HardSample, hard_samples
from layerscope.reports.sweep_charts import accuracy_charts, geometry_charts, learning_rate_chart
from layerscope.reports.tables import (
    Table,
    comparison_table,
    described,
    layer_table,
    montavon_table,
    sweep_table,
)
from layerscope.reports.verdicts import Verdict
from layerscope.runs import Run

# A search over budgets makes a cohort of nearly every trial; only the largest get figures.
MOST_COHORTS_DRAWN = 6
OYALLON_FIGURES = {
    "oyallon-2-degree": "Figure 2 (two degrees at one width)",
    "oyallon-3-4-width": "Figures 3 and 4 (two widths at degree 1)",
    "oyallon-5-classifiers": "Figure 5 (the knn or svm probe)",
    "oyallon-7-distances": "Figures 6 and 7 (the contraction probe)",
    "oyallon-9-boundary": "Figures 8 and 9 (the boundary probe)",
}
MONTAVON_FIGURES = {
    "montavon-3-dimension": "Figure 3 (the kpca probe on a network trained on the target task)",
    "montavon-4-layers": "Figure 4 (the kpca probe with d = 16)",
    "montavon-5-fields": "Figure 5 (a trained network's receptive fields)",
}


@dataclass
class Section:
    title: str
    slug: str  # its anchor, and the end of its figures' file names
    headlines: list[str] = field(default_factory=list)  # shown at the top of the page
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    samples: list[HardSample] = field(default_factory=list)
    minor: bool = False  # folded away, and left out of the top of the page


def sections(runs: list[Run]) -> list[Section]:
    found = [_sweep(name, trials) for name, trials in sweeps(runs).items()]
    found += [
        _oyallon(cohort, drawn=index < MOST_COHORTS_DRAWN)
        for index, cohort in enumerate(oyallon_cohorts(runs))
    ]
    found += [
        _montavon(cohort, drawn=index < MOST_COHORTS_DRAWN)
        for index, cohort in enumerate(montavon_cohorts(runs))
    ]
    found += _profiles(_to_compare(runs))
    uses: Counter[str] = Counter()
    for section in found:
        slug = re.sub(r"[^a-z0-9]+", "-", section.slug.lower())[:60].strip("-")
        uses[slug] += 1
        section.slug = slug
        # Two versions of a data set can share a name.
        if uses[slug] > 1:
            section.slug += f"--{uses[slug]}"
            section.title += f" ({uses[slug]})"
    return found


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(runs: list[Run], noun: str = "run") -> str:
    statuses = Counter(run.status for run in runs)
    if set(statuses) <= {"complete"}:
        return f"{_count(len(runs), f'complete {noun}')}."
    counts = (f"{number:,} {status}" for status, number in sorted(statuses.items()))
    return f"{_count(len(runs), noun)}: {', '.join(counts)}."


def _architecture(run: Run) -> str:
    cell = Cell.of(run)
    kind = f"degree {cell.degree:.2g}" if cell.nonlinearity == "relu" else cell.nonlinearity
    return f"K = {cell.width}, {kind}, {cell.depth} layers"


def _sweep(name: str, trials: list[Run]) -> Section:
    headlines = [tally(trials, "trial")]
    accuracies = [trial.scores["test_accuracy"] for trial in trials if is_scored(trial)]
    if best := best_trial(trials):
        test = f" and {best.scores['test_accuracy']:.1%} on test rows" if is_scored(best) else ""
        headlines.append(
            f"The best on validation rows is {best.name} ({_architecture(best)}): "
            f"{best.scores['validation_accuracy']:.1%} there{test} ({best.params['dataset']}, "
            f"recipe {best.params['recipe']}, {best.params['budget']})."
        )
    elif accuracies:
        spread = " to ".join(dict.fromkeys(f"{pick(accuracies):.1%}" for pick in (min, max)))
        headlines.append(
            f"Test accuracy on {trials[0].params['dataset']}: {spread}. No rows were held out for "
            "validation, so no trial is picked as the best."
        )
    return Section(
        f"Sweep “{name}”",
        f"sweep-{name}",
        headlines,
        notes=_data_notes(trials),
        charts=list(learning_rate_chart(trials)),
        tables=[sweep_table(trials)],
    )


def _data_notes(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(note for run in runs for note in run.notes))


def _not_drawn(charts: list[Chart], figures: dict[str, str]) -> list[str]:
    drawn = {chart.name for chart in charts}
    missing = [figure for name, figure in figures.items() if name not in drawn]
    return [f"Missing, for want of runs: {'; '.join(missing)}."] if missing else []


def _no_replication(dataset: str, papers: tuple[str, ...]) -> list[str]:
    if dataset in papers:
        return []
    return [f"The paper used {' and '.join(papers)}, so results on {dataset} are no replication."]


def _oyallon(cohort: OyallonCohort, drawn: bool) -> Section:
    section = Section(
        f"Oyallon (2017) on {cohort.name}",
        f"{cohort.dataset}-{cohort.params['recipe']}-{cohort.params['budget']}",
        headlines=_no_replication(cohort.dataset, ("cifar10", "cifar100")),
        verdicts=oyallon_verdicts(cohort),
        minor=not drawn,
    )
    if cohort.left_out:
        section.notes.append(
            f"This section covers the trials with {described(cohort.params, OPTIMISER_SETTINGS)}. "
            f"It leaves out {_count(cohort.left_out, 'trial')} with other settings."
        )
    run, curves = cohort.reference, cohort.reference_curves
    if run is not None and curves is not None:
        section.notes.append(
            f"Claims O4 to O7, Figures 5 to 9 and the table of layers describe {run.name} "
            f"({_architecture(run)}): the probed network that is most like the paper's."
        )
        section.notes += curves.results.notes
    if not drawn:
        return section
    section.charts += accuracy_charts(cohort)
    if run is not None and curves is not None:
        section.charts += oyallon_layer_charts(run, curves)
        section.charts += profile_charts(curves)
        section.findings = findings(curves.results)
        section.tables = [layer_table(curves)]
    section.charts += geometry_charts(cohort)
    section.notes += _not_drawn(section.charts, OYALLON_FIGURES)
    return section


def _montavon(cohort: MontavonCohort, drawn: bool) -> Section:
    charts = list(montavon_charts(cohort)) if drawn else []
    notes = dict.fromkeys(note for run in cohort.runs if run.results for note in run.results.notes)
    return Section(
        f"Montavon et al. (2010) on {cohort.name}",
        cohort.name,
        [tally(cohort.runs, "network"), *_no_replication(cohort.dataset, ("mnist",))],
        notes=_data_notes(cohort.runs)
        + list(notes)
        + (_not_drawn(charts, MONTAVON_FIGURES) if drawn else []),
        verdicts=montavon_verdicts(cohort),
        charts=charts,
        tables=[montavon_table(cohort.runs)],
        minor=not drawn,
    )


def _to_compare(runs: list[Run]) -> list[Run]:
    """Users' models always; the studies' networks too, where the runs are a small selection."""
    chosen = [run for run in runs if run.study == "model" or run.results is not None]
    if len(chosen) > 1 and len(runs) <= MOST_COLOURED:
        return chosen
    return [run for run in runs if run.study == "model"]


def _profiles(runs: list[Run]) -> list[Section]:
    if len(runs) <= 1:
        return [lone_profile(run) for run in runs]
    # Numbered, since two runs may share a name.
    named = {f"{number}. {run.name}": run for number, run in enumerate(runs, 1)}
    probed = {name: run.results for name, run in named.items() if run.results is not None}
    profiles = [
        profile for name in list(probed)[:MOST_DRAWN] for profile in _curves(name, named[name])
    ]
    comparison = Section(
        "Side by side",
        "comparison",
        [tally(runs)],
        charts=list(comparison_charts(profiles)) if profiles else [],
        tables=[comparison_table(named)],
    )
    if len({(tuple(results.classes), results.test_rows) for results in probed.values()}) > 1:
        comparison.notes.append(
            "These runs differ in their classes or test rows, so their accuracies do not compare "
            "directly."
        )
    elif len(probed) <= MOST_DRAWN:
        comparison.headlines += _leader(profiles)
    if len(probed) > MOST_COLOURED:
        comparison.notes.append(
            f"The first {MOST_COLOURED} probed runs have a colour and a section of their own, and "
            f"up to {MOST_DRAWN} are drawn. Select fewer runs to see others in detail."
        )
    details = [_profile(name, named[name]) for name in list(probed)[:MOST_COLOURED]]
    for section in details:
        section.headlines = section.findings[:1]
    return [comparison, *details]


def _leader(profiles: list[Profile]) -> list[str]:
    leading = {name: best for name, curves, _ in profiles if (best := leading_accuracy(curves))}
    if len(leading) < 2 or len({probe for probe, _, _ in leading.values()}) > 1:
        return []
    first, second, *_ = sorted(leading, key=lambda name: -leading[name][2].mean)
    (probe, layer, top), runner_up = leading[first], leading[second][2]
    lead = "clearly ahead of" if top.clearly_above(runner_up) else "within noise of"
    return [f"“{first}” has the best features, {top} at {layer} ({probe}), {lead} “{second}”."]


def _curves(name: str, run: Run) -> list[Profile]:
    if run.results is None:
        return []
    baseline = None if run.baseline is None else Curves(run.baseline)
    return [Profile(name, Curves(run.results), baseline)]


def lone_profile(run: Run) -> Section:
    section = _profile(run.name, run)
    section.slug = "profile"
    section.headlines, section.findings = section.findings, []
    if profiles := _curves(run.name, run):
        section.charts[:0] = comparison_charts(profiles)
    return section


def _profile(name: str, run: Run) -> Section:
    section = Section(name, f"run-{name}")
    if run.params:
        pairs = (f"{key}: {value}" for key, value in sorted(run.params.items()))
        section.notes.append("; ".join(pairs))
    if run.status != "complete" or run.results is None:
        state = "has no probe results" if run.status == "complete" else f"is marked {run.status}"
        section.findings.append(f"This run {state}{': ' + run.reason if run.reason else '.'}")
    if run.results is None:
        return section
    curves = Curves(run.results)
    section.findings += findings(run.results, run.baseline)
    section.notes += run.notes + run.results.notes + undefined_metrics(run.results)
    section.charts += profile_charts(curves)
    section.tables = [layer_table(curves)]
    section.samples = hard_samples(run)
    return section
