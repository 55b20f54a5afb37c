"""What the leading probe predicts at each layer: by class, and for the rows on the map."""

import numpy as np

from layerscope.probes.base import Predicted
from layerscope.probes.maps import mapped_rows
from layerscope.probes.study import ProbeInput
from layerscope.probes.targets import CLASSES

MOST_CONFUSIONS = 6


def prediction_arrays(
    data: ProbeInput, layers: list[Predicted], is_mapped: bool
) -> dict[str, np.ndarray]:
    if not layers:
        return {}
    arrays = _by_class(data, layers) if data.labels.kind == CLASSES else {}
    if is_mapped:
        rows = mapped_rows(data)
        arrays["map/predicted"] = np.array([_on_the_map(each, rows) for each in layers], "float32")
    return arrays


def _on_the_map(predicted: Predicted, rows: dict[str, np.ndarray]) -> np.ndarray:
    given = {"test": predicted.test, "train": predicted.held_out}
    return np.concatenate(
        [
            np.full(len(own), np.nan) if (answers := given[split]) is None else answers[own]
            for split, own in rows.items()
        ]
    )


def _by_class(data: ProbeInput, layers: list[Predicted]) -> dict[str, np.ndarray]:
    """A confusion is a class, what it was taken for, and how often. Unused places hold zeros."""
    known, count = data.labels.test >= 0, len(data.labels.names)
    truth = data.labels.test[known]
    right = np.zeros((len(layers), count), np.int32)
    confusions = np.zeros((len(layers), MOST_CONFUSIONS, 3), np.int32)
    for at, layer in enumerate(layers):
        answers = layer.test[known].astype(np.int64)
        wrong = answers != truth
        right[at] = np.bincount(truth[~wrong], minlength=count)
        pairs, times = np.unique(truth[wrong] * count + answers[wrong], return_counts=True)
        top = np.argsort(-times, kind="stable")[:MOST_CONFUSIONS]
        confusions[at, : len(top)] = np.column_stack([*np.divmod(pairs[top], count), times[top]])
    return {
        "classes/rows": np.bincount(truth, minlength=count).astype(np.int32),
        "classes/right": right,
        "classes/confusions": confusions,
    }
