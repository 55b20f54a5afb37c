"""Where each row came from, if the rows are the tokens of longer sequences."""

import numpy as np

from layerscope.datasets.origins import Origin
from layerscope.feature_files import Features

CONTEXT_WORDS = 12


def of_tokens(origins: dict[str, Origin], features: Features) -> dict[str, Origin]:
    """Each token gets its own index. Its source names its sequence, and its text marks it."""
    sequences, places, words = map(features.by_split, ("sequences", "places", "words"))
    return {
        split: _of_tokens(origin, sequences[split], places[split], words.get(split))
        if split in sequences
        else origin
        for split, origin in origins.items()
    }


def _of_tokens(
    origin: Origin, sequences: np.ndarray, places: np.ndarray, words: np.ndarray | None
) -> Origin:
    rows = sequences if origin.rows is None else origin.rows[sequences]

    def text(index: int) -> str | None:
        whole, place = origin.text(int(rows[index])), places[index]
        parts = whole.split(" ") if whole else []
        if words is None or parts[place : place + 1] != [words[index].replace(" ", "\xa0")]:
            return whole
        parts[place] = f"⟦{parts[place]}⟧"
        start, end = max(place - CONTEXT_WORDS, 0), place + CONTEXT_WORDS + 1
        return " ".join(["…"] * int(start > 0) + parts[start:end] + ["…"] * int(end < len(parts)))

    names = [f"row {row}, place {place}" for row, place in zip(rows, places, strict=True)]
    return Origin(np.arange(len(rows)), np.array(names, object), notes=origin.notes, text=text)
