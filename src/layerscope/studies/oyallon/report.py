"""The study's sections of the report: one for each cohort."""

from layerscope.reports.findings import findings
from layerscope.reports.profile_charts import own_charts
from layerscope.reports.sections import Presenter, Section, counted
from layerscope.reports.sweeps import described
from layerscope.reports.tables import layer_table
from layerscope.runs import Run
from layerscope.studies.base import MOST_COHORTS_DRAWN, no_replication, note_missing_figures
from layerscope.studies.oyallon.claims import verdicts
from layerscope.studies.oyallon.cohorts import OPTIMISER_SETTINGS, Architecture, Cohort, cohorts_of
from layerscope.studies.oyallon.layer_figures import layer_figures
from layerscope.studies.oyallon.sweep_figures import accuracy_charts, geometry_charts

FIGURES = {
    "oyallon-2-degree": "Figure 2 (two degrees at one width)",
    "oyallon-3-4-width": "Figures 3 and 4 (two widths at degree 1)",
    "oyallon-5-classifiers": "Figure 5 (the knn or svm probe)",
    "oyallon-7-distances": "Figures 6 and 7 (the contraction probe)",
    "oyallon-9-boundary": "Figures 8 and 9 (the boundary probe)",
}
TERMS = {
    "K": "The network's width: the number of channels in each layer.",
    "k": "In claims O2 and O3, how many of the K channels are non-linear. In O7, the number of "
    "neighbours that vote.",
    "degree": "The share k/K of the channels that are non-linear: 1 is an ordinary network.",
    "local support vectors": "Training rows whose nearest neighbour has another class.",
    "Γᵏ": "The training rows that no vote among up to k neighbours classifies correctly.",
}


def sections(runs: list[Run], study: Presenter) -> list[Section]:
    cohorts = enumerate(cohorts_of(runs))
    return [_section(cohort, study, drawn=at < MOST_COHORTS_DRAWN) for at, cohort in cohorts]


def _section(cohort: Cohort, study: Presenter, drawn: bool) -> Section:
    section = Section(
        f"Oyallon (2017) on {cohort.name}",
        f"{cohort.dataset}-{cohort.params['recipe']}-{cohort.params['budget']}",
        headlines=no_replication(cohort.dataset, ("cifar10", "cifar100")),
        verdicts=verdicts(cohort),
        terms=TERMS,
        minor=not drawn,
    )
    if cohort.left_out:
        settings = described(cohort.params, OPTIMISER_SETTINGS, study)
        section.notes.append(
            f"This section covers the trials with {settings}. "
            f"It leaves out {counted(cohort.left_out, 'trial')} with other settings."
        )
    section.charts += accuracy_charts(cohort) if drawn else ()
    if (run := cohort.reference) and (profile := run.profile):
        section.notes.append(
            f"Claims O4 to O7, the figures by layer and the table of layers describe {run.name} "
            f"({described(run.params, Architecture._fields, study)}): the probed network that is "
            "most like the paper's."
        )
        section.notes += profile.notes
        if drawn:
            section.charts += [*layer_figures(run, profile), *own_charts(profile)]
            section.findings, section.tables = findings(profile), [layer_table(profile)]
    if drawn:
        section.charts += geometry_charts(cohort)
        note_missing_figures(section, FIGURES)
    return section
