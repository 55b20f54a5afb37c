"""A profile's maps as the page shows them: what colours them, and what is known of each row."""

import base64
import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from layerscope.profile import Profile
from layerscope.reports.charts import COLOURS, FAINT, Chart, Dots, Look, ordered_colours, thinned
from layerscope.reports.sections import counted
from layerscope.reports.specs import data_uri

# The first ten follow Tableau 10, without its grey: grey means "no value" here.
CLASS_COLOURS = ["#4e79a7", "#f28e2b", "#e15759", "#76b7b2", "#59a14f"]
CLASS_COLOURS += ["#e3bd2d", "#b07aa1", "#ff9da7", "#9c755f", "#7b68ee"]
CLASS_COLOURS += ["#17a2e0", "#b5338a", "#a2c93a", "#0f7f6f", "#c45a10"]
CLASS_COLOURS += ["#a5bff0", "#7f7f1a", "#e07be0", "#2fd0a0", "#d9b38c"]
WARNING = COLOURS[1]
VALUE_BINS, MOST_KEYS, LAYERS_IN_A_FIGURE = 7, 20, 3
# A class has gathered where it makes up this share of the dots around, which are half a class's
# worth within these bounds.
GATHERED, AROUND = 0.7, (10, 64)
DOUBTS = (0.25, 0.5, 0.9)
CAUTION = (
    "Only closeness means anything: distances and clusters' sizes on a map are no measurement."
)


class Colouring(NamedTuple):
    name: str
    reading: str
    keys: list[tuple[str, str]]  # a label and its colour
    codes: np.ndarray  # each row's key, or those for each layer


def has_maps(profile: Profile | None) -> bool:
    return bool(profile and "map/points" in profile.arrays and "map_row" in profile.samples)


@dataclass(eq=False)
class MapView:
    profile: Profile

    @cached_property
    def rows(self) -> pd.DataFrame:
        return self.profile.shareable().mapped_samples()

    @cached_property
    def colourings(self) -> list[Colouring]:
        return list(_colourings(self.profile, self.rows))

    @property
    def about(self) -> str:
        counts = self.rows["split"].value_counts(sort=False)
        names = {"test": "test row", "train": "training row" if self.profile.test_rows else "row"}
        rows = " and ".join(counted(count, names[str(split)]) for split, count in counts.items())
        return f"Each dot is one of {rows}, and similar rows lie together (t-SNE)."

    def faithfulness(self, at: int) -> str:
        layer = self.profile.layers[at]
        if np.isnan(kept := self.profile.arrays["map/kept"][at]):
            return f"At {layer} every row has many exact copies, which share a dot."
        return f"At {layer}, the map keeps {kept:.0%} of a row's 10 nearest neighbours."

    def dots(self, at: int, title: str = "") -> Dots:
        first = self.colourings[0]
        colours = [first.keys[code][1] for code in first.codes]
        return Dots(self.profile.arrays["map/points"][at], colours, title)

    def chart(self) -> Chart:
        layers, kept = self.profile.layers, self.profile.arrays["map/kept"]
        panels = [
            self.dots(at, layers[at] + (f" ({kept[at]:.0%} kept)" if kept[at] >= 0 else ""))
            for at in thinned(len(layers), LAYERS_IN_A_FIGURE)
        ]
        keys = self.colourings[0].keys
        return Chart(
            "map",
            "The data, from the first layer to the last",
            f"{self.about} Each title gives the share of a row's 10 nearest neighbours that the "
            f"map keeps. {CAUTION}",
            panels,
            {name: Look(colour, "o", "none") for name, colour in keys if len(keys) <= MOST_KEYS},
        )

    def named_rows(self, at: int) -> list[int]:
        """Return a row at the heart of each class that has gathered, to carry the class's name."""
        from scipy.spatial import KDTree

        if self.profile.target != "classes":
            return []
        points, codes = self.profile.arrays["map/points"][at], self.colourings[0].codes
        count = np.clip(len(points) // len(set(codes)) // 2, *AROUND)
        distances, around = KDTree(points).query(points, int(count))
        purity = (codes[around] == codes[:, None]).mean(axis=1)
        order = np.lexsort((distances.mean(axis=1), -purity))
        firsts = order[np.sort(np.unique(codes[order], return_index=True)[1])]
        return firsts[purity[firsts] >= GATHERED].tolist()

    def data(self) -> dict[str, Any]:
        """Return what the page's script draws."""
        profile, rows = self.profile, self.rows.to_dict("records")
        return {
            "points": _packed((profile.arrays["map/points"] * [1, -1] + 1) / 2 * 0xFFFF),
            "neighbours": _packed(profile.arrays["map/neighbours"]),
            "colourings": [
                each._asdict() | {"codes": _packed(each.codes)} for each in self.colourings
            ],
            "named": [self.named_rows(at) for at in range(len(profile.layers))],
            "labels": [row["label"] if isinstance(row["label"], str) else "" for row in rows],
            "about": list(map(_about, rows)),
            "texts": [profile.texts.get(f"{row['split']}/{row['index']}", "") for row in rows],
            "sheet": (profile.sheet and data_uri(profile.sheet, "image/jpeg")) or "",
        }


def _about(row: dict[Any, Any]) -> str:
    parts = [f"{row['split']} row {row['index']}"]
    parts += [row["source"]] if isinstance(row["source"], str) else []
    parts += [f"label doubt {row['label_doubt']:.2f}"] if "label_doubt" in row else []
    return " · ".join(parts)


def _packed(numbers: np.ndarray) -> str:
    return base64.b64encode(np.rint(numbers).astype("<u2").tobytes()).decode()


def _colourings(profile: Profile, rows: pd.DataFrame) -> Iterator[Colouring]:
    predicted, labels = profile.arrays.get("map/predicted"), rows["label"].fillna("")
    if profile.target is None:
        yield Colouring("nothing", "", [("row", CLASS_COLOURS[0])], np.zeros(len(rows), int))
    elif profile.target == "values":
        yield from _by_value(profile, labels.str.split(";").str[0].to_numpy(float), predicted)
    else:
        yield from _by_class(profile, labels.replace("", "no label"), predicted)
    if "label_doubt" in rows:
        reading = "How sure the linear probes are that a row has another class than its label."
        keys = zip(_ranges([0, *DOUBTS, 1]), (FAINT, COLOURS[4], WARNING, "#c2185b"), strict=True)
        yield Colouring(
            "label doubt", reading, list(keys), np.digitize(rows["label_doubt"], DOUBTS)
        )


def _by_class(
    profile: Profile, labels: pd.Series, predicted: np.ndarray | None
) -> Iterator[Colouring]:
    is_single = profile.target == "classes"
    names = list(dict.fromkeys([*profile.classes * is_single, *labels.value_counts().index]))
    keys = list(zip(names, _class_colours(len(names)), strict=True))
    codes = pd.Index(names, dtype=object).get_indexer(labels)
    yield _used("class" if is_single else "labels", "", keys, codes)
    if predicted is not None:
        yield _prediction(keys, predicted)
        outcomes = [("right", FAINT), ("wrong", WARNING), ("no prediction", COLOURS[5])]
        reading = "The rows that the leading probe gets wrong at this layer."
        yield _used("mistakes", reading, outcomes, np.where(predicted >= 0, predicted != codes, 2))
    if is_single:
        yield Colouring(
            "boundary",
            "A row is on the boundary if its nearest neighbour, among these rows and in all of the "
            "layer's dimensions, has another class.",
            [("inside its class", FAINT), ("on the boundary", WARNING)],
            codes[profile.arrays["map/neighbours"][..., 0]] != codes,
        )


def _by_value(
    profile: Profile, values: np.ndarray, predicted: np.ndarray | None
) -> Iterator[Colouring]:
    edges = np.unique(np.quantile(values, np.linspace(0, 1, VALUE_BINS + 1)[1:-1]))
    names = [f"under {edges[0]:.4g}", *_ranges(edges), f"from {edges[-1]:.4g}"]
    keys = list(zip(names, ordered_colours(len(names)), strict=True))
    reading = f"The first target, {profile.classes[0]}." if len(profile.classes) > 1 else ""
    yield _used("target", reading, keys, np.digitize(values, edges))
    if predicted is not None:
        yield _prediction(keys, np.digitize(predicted, edges) + 0 * predicted)


def _prediction(keys: list[tuple[str, str]], codes: np.ndarray) -> Colouring:
    reading = "What the leading probe predicts from this layer, for rows that it was not fitted on."
    keys = [*keys, ("no prediction", FAINT)]
    return _used("prediction", reading, keys, np.nan_to_num(codes, nan=len(keys) - 1))


def _used(name: str, reading: str, keys: list[tuple[str, str]], codes: np.ndarray) -> Colouring:
    """Leave out the keys that no row has."""
    used, places = np.unique(codes, return_inverse=True)
    return Colouring(name, reading, [keys[int(code)] for code in used], places.reshape(codes.shape))


def _ranges(edges: Sequence[float] | np.ndarray) -> list[str]:
    return [f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges)]


def _class_colours(count: int) -> list[str]:
    """Beyond twenty, hues step by the golden angle, so that neighbours in the list differ."""
    if count <= len(CLASS_COLOURS):
        return CLASS_COLOURS[:count]
    shades = (
        colorsys.hls_to_rgb(0.382 * at, (0.42, 0.66, 0.54)[at % 3], 0.6) for at in range(count)
    )
    return ["#" + bytes(round(255 * part) for part in shade).hex() for shade in shades]
