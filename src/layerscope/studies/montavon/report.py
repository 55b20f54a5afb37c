"""The study's sections of the report: one for each cohort."""

from itertools import product
from typing import Any

from layerscope.probes.measures.kpca import ERROR
from layerscope.reports.grouping import is_scored, mean_score, sharing
from layerscope.reports.sections import Section, data_notes, tally
from layerscope.reports.tables import Table, number, run_row
from layerscope.runs import Run
from layerscope.studies.base import MOST_COHORTS_DRAWN, no_replication, note_missing_figures
from layerscope.studies.montavon.claims import verdicts
from layerscope.studies.montavon.cohorts import NETWORKS, TRAININGS, Cohort, cohorts_of
from layerscope.studies.montavon.figures import figures

FIGURES = {
    "montavon-3-dimension": "Figure 3 (the kpca probe on a network trained on the target task)",
    "montavon-4-layers": "Figure 4 (the kpca probe with d = 16)",
    "montavon-5-fields": "Figure 5 (a trained network's receptive fields)",
}
TERMS = {
    "MLP": "A multilayer perceptron: a network of fully connected layers.",
    "PMLP": "An MLP whose layers were first pretrained without labels.",
    "CNN": "A convolutional network.",
    "target task": "Telling the classes apart.",
    "alternate task": "Telling whether an image was rotated or flipped.",
    "e(16)": "The error of a classifier that sees only a layer's 16 leading kernel components.",
}


def sections(runs: list[Run]) -> list[Section]:
    return [_section(each, at < MOST_COHORTS_DRAWN) for at, each in enumerate(cohorts_of(runs))]


def metrics(runs: list[Run]) -> dict[str, Any]:
    return {
        network: {"test_accuracy": mean_score(seeds)}
        for cohort in cohorts_of(runs)[:1]
        for network in NETWORKS
        if (seeds := list(filter(is_scored, cohort.seeds(network, "target"))))
    }


def _section(cohort: Cohort, drawn: bool) -> Section:
    notes = dict.fromkeys(note for run in cohort.runs if run.profile for note in run.profile.notes)
    section = Section(
        f"Montavon et al. (2010) on {cohort.name}",
        cohort.name,
        [tally(cohort.runs, "network"), *no_replication(cohort.dataset, ("mnist",))],
        notes=[*data_notes(cohort.runs), *notes],
        verdicts=verdicts(cohort),
        tables=[_table(cohort.runs)],
        terms=TERMS,
        minor=not drawn,
    )
    if drawn:
        section.charts += figures(cohort)
        note_missing_figures(section, FIGURES)
    return section


def _table(runs: list[Run]) -> Table:
    order = list(product(NETWORKS, TRAININGS))
    rows = []
    for run in sorted(runs, key=lambda run: order.index(sharing("network", "training")(run))):
        cells = {
            "Network": NETWORKS[run.params["network"]],
            "Training": TRAININGS[run.params["training"]],
            "Accuracy": number(run.scores.get("test_accuracy"), ".2%"),
        }
        if run.profile is not None:
            errors = zip(run.profile.layers, run.profile.values(ERROR), strict=True)
            cells |= {f"e(16), {layer}": number(error, ".1%") for layer, error in errors}
        rows.append(run_row(run, cells))
    caption = "Accuracy is on the network's own task; on the alternate task it is balanced."
    return Table(caption, rows)
