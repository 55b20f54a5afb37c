"""Where each row came from, if the rows are the tokens of longer sequences."""

from collections.abc import Iterable, Iterator

import numpy as np

from layerscope.datasets.origins import Origin
from layerscope.feature_files import Features

CONTEXT_WORDS = 12


def following_tokens(
    features: Iterable[Features], origins: dict[str, Origin]
) -> Iterator[Features]:
    """Pass the features on. Where their rows are tokens, change `origins` to those of the tokens.

    Each token gets its own index. Its source names its sequence, and its text marks it.
    """
    of_sequences = dict(origins)

    def follow(each: Features) -> Features:
        sequences, places, words = map(each.by_split, ("sequences", "places", "words"))
        for split in sequences.keys() & origins.keys():
            facts = sequences[split], places[split], words.get(split)
            origins[split] = _of_tokens(of_sequences[split], *facts)
        return each

    return map(follow, features)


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
