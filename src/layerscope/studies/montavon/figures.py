"""Figures 3 to 5 of Montavon, Braun and Müller (2010)."""

from collections.abc import Iterator

import numpy as np

from layerscope.probes.measures.kpca import HEADLINE_D
from layerscope.reports.charts import Axis, Chart, Line, Plot, Tiles, nth_look
from layerscope.reports.profile_charts import KPCA_READING, TEST_AND_TRAINING, kpca_plot
from layerscope.studies.montavon.cohorts import NETWORKS, TRAININGS, Cohort

MOST_FIELDS = 12


def figures(cohort: Cohort) -> Iterator[Chart]:
    trained = [kpca_plot(cohort.probed(key, "target"), name) for key, name in NETWORKS.items()]
    if any(plot.lines for plot in trained):
        title = "Error against dimension, after training on the target task (Montavon's Figure 3)"
        yield Chart("montavon-3-dimension", title, KPCA_READING, trained, TEST_AND_TRAINING)

    by_training = [_error_by_layer(cohort, training) for training in TRAININGS]
    if any(plot.lines for plot in by_training):
        yield Chart(
            "montavon-4-layers",
            "Error with 16 components, layer by layer (Montavon's Figure 4)",
            "Lower is better, and a line that falls from the input is a representation that "
            "improves. Points are test errors; each bar reaches to the training error. Each "
            "panel has its own scale.",
            by_training,
        )

    fields = [
        _receptive_fields(cohort, network, training)
        for training in ("alternate", "target")
        for network in NETWORKS
    ]
    if any(tiles.images is not None for tiles in fields):
        yield Chart(
            "montavon-5-fields",
            "Receptive fields of the first layer (Montavon's Figure 5)",
            "The leading principal components of the first layer's weights, in reading order, each "
            "scaled on its own; mid-grey is zero. Fields that look alike under both tasks are "
            "generic features.",
            fields,
        )


def _error_by_layer(cohort: Cohort, training: str) -> Plot:
    lines, missing = [], []
    ticks: dict[float, str] = {}
    for index, (network, name) in enumerate(NETWORKS.items()):
        test = [error.mean for error in cohort.errors(network, training)]
        if not test:
            missing.append(name)
            continue
        seeds = cohort.probed(network, training)
        train = np.mean([seed.values("kpca_train_error", HEADLINE_D) for seed in seeds], axis=0)
        ticks = dict(enumerate(seeds[0].layers))
        # Shifted a little, so that the three bars of a layer do not cover each other.
        positions = np.arange(len(test)) + 0.07 * (index - 1)
        lines.append(Line(positions, test, nth_look(index), name, bars=(train, test)))
    title = TRAININGS[training].capitalize()
    if lines and missing:
        title += f" (missing: {', '.join(missing)})"
    y = Axis("Error e(16)", percent=True, limits=(0, None))
    return Plot(Axis("Layer", ticks=ticks), y, lines, title)


def _receptive_fields(cohort: Cohort, network: str, training: str) -> Tiles:
    fields = (run.arrays.get("receptive_fields") for run in cohort.seeds(network, training))
    images = next((images[:MOST_FIELDS] for images in fields if images is not None), None)
    return Tiles(images, f"{NETWORKS[network]}, {TRAININGS[training]}")
