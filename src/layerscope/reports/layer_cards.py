"""What the page says of whichever layer is chosen."""

from typing import NamedTuple

import numpy as np

from layerscope.metrics import Metric
from layerscope.profile import Profile

MOST_CLASSES = 12


class ClassScore(NamedTuple):
    name: str
    right: int
    rows: int


class Confusion(NamedTuple):
    name: str
    taken_for: str
    times: int
    rows: int


class LayerCard(NamedTuple):
    name: str
    width: int
    values: list[tuple[Metric, str]]
    classes: list[ClassScore]
    tested_classes: int  # if more than are listed, those listed are the hardest
    confusions: list[Confusion]


def layer_cards(profile: Profile) -> list[LayerCard]:
    curves = [(metric, profile.values(metric)) for metric in profile.metrics if metric.headline]
    return [
        LayerCard(
            name,
            profile.widths[at],
            [(metric, text) for metric, values in curves if (text := metric.text(values[at]))],
            *_by_class(profile, at),
        )
        for at, name in enumerate(profile.layers)
    ]


def _by_class(profile: Profile, at: int) -> tuple[list[ClassScore], int, list[Confusion]]:
    if (rows := profile.arrays.get("classes/rows")) is None:
        return [], 0, []
    names, right = profile.classes, profile.arrays["classes/right"][at]
    shown = tested = np.flatnonzero(rows)
    if len(tested) > MOST_CLASSES:
        shown = tested[np.argsort(right[tested] / rows[tested], kind="stable")[:MOST_CLASSES]]
    confusions = [
        Confusion(names[true], names[taken], int(times), int(rows[true]))
        for true, taken, times in profile.arrays["classes/confusions"][at]
        if times
    ]
    return (
        [ClassScore(names[c], int(right[c]), int(rows[c])) for c in shown],
        len(tested),
        confusions,
    )
