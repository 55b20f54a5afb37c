"""What the probes found for one network, and its files."""

import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from layerscope.files import as_bytes, as_json, read_json, write_file
from layerscope.privacy import relative_names

TABLE_COLUMNS = ["layer", "metric", "label", "x", "value"]
TEXT_COLUMNS = [
    "layer",
    "metric",
    "label",
    "split",
    "source",
    "neighbour_label",
    "neighbour_source",
]
# Whole numbers that may be missing. As floats, they could not index the user's data.
COUNT_COLUMNS = ["boundary_layers", "prediction_depth", "neighbour_index"]

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
_NEEDS_APOSTROPHE = re.compile(r"^(?![+-]?\d+(\.\d+)?\Z)(?=[=+\-@\t\r'])")
_UNQUOTED_RETURN = re.compile(r'("[^"]*")|\r')


@dataclass
class ProbeResults:
    """The table has a row per value; `label` and `x` are empty where a metric has none.

    An accuracy `m` comes with `m_low` and `m_high`, its 95% interval, and `chance_accuracy`.
    A value that is undefined is NaN, and `undefined[layer][metric]` says why.

    `samples` has a row per probed sample, hardest first within each split:
    split ("train" or "test"), index (in the user's data), source (file path, or empty), label,
    boundary_layers (train: for how many layers in a row, up to the last, it is a local support
    vector), prediction_depth (test: position of the layer where its vote settles), and its nearest
    training row in the last layer: neighbour_index, neighbour_source, neighbour_label,
    neighbour_distance. Columns whose probe did not run are empty.
    """

    table: pd.DataFrame
    samples: pd.DataFrame
    layers: list[str]
    widths: list[int]
    classes: list[str]
    train_rows: int
    test_rows: int
    undefined: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Device, back end, seconds and peak GPU memory. It varies by machine, so it has its own file.
    provenance: dict[str, Any] = field(default_factory=dict)

    def curve(self, metric: str, x: float | None = None) -> pd.Series:
        """Return a metric by layer, in depth order, averaged over classes if it has them."""
        rows = self.table[self.table["metric"] == metric]
        if x is not None:
            rows = rows[rows["x"] == x]
        return rows.groupby("layer", sort=False)["value"].mean().reindex(self.layers)

    def trace_samples(self, split: str, rows: np.ndarray, files: np.ndarray | None = None) -> None:
        """Turn positions among a split's probed `rows` into the user's indices and file paths."""
        samples = self.samples
        selections = {"": samples["split"] == split}
        if split == "train":
            selections["neighbour_"] = samples["neighbour_index"].notna()
        for prefix, selected in selections.items():
            indices = rows[samples.loc[selected, f"{prefix}index"].to_numpy(np.int64)]
            samples.loc[selected, f"{prefix}index"] = indices
            if files is not None:
                samples[f"{prefix}source"] = samples[f"{prefix}source"].astype(object)
                samples.loc[selected, f"{prefix}source"] = [
                    as_bytes(name).decode() for name in files[indices]
                ]

    def shareable(self, name_files: bool = True) -> Self:
        """Return a copy with no absolute paths, or that names none of the user's files."""
        named = [name for name in ("source", "neighbour_source") if name in self.samples]
        if not name_files:
            return replace(self, samples=self.samples.assign(**dict.fromkeys(named)))
        paths = relative_names(path for name in named for path in self.samples[name].dropna())
        shortened = {
            name: pd.Series(
                [paths.get(p, p) for p in self.samples[name]], self.samples.index, object
            )
            for name in named
        }
        return replace(self, samples=self.samples.assign(**shortened))

    def files(self) -> dict[str, bytes]:
        described = {item.name for item in fields(self)} - {"table", "samples", "provenance"}
        return {
            "metrics.csv": as_csv(self.table),
            "samples.csv": as_csv(self.samples),
            "provenance.json": as_json(self.provenance),
            "profile.json": as_json({name: getattr(self, name) for name in sorted(described)}),
        }

    def save(self, folder: Path) -> None:
        for name, content in self.files().items():
            write_file(folder / name, content)

    @classmethod
    def load(cls, folder: Path, with_samples: bool = True) -> Self:
        table = _read_csv(folder / "metrics.csv")
        described = read_json(folder / "profile.json")
        if list(table.columns) != TABLE_COLUMNS or set(table["layer"]) != set(described["layers"]):
            raise ValueError(f"{folder / 'metrics.csv'} does not list the profile's layers")
        return cls(
            **described,
            table=table,
            samples=_read_csv(folder / "samples.csv") if with_samples else pd.DataFrame(),
            provenance=read_json(folder / "provenance.json"),
        )


def _replace_text(frame: pd.DataFrame, pattern: re.Pattern[str], new: str) -> pd.DataFrame:
    frame = frame.copy()
    for column in frame.select_dtypes(exclude="number"):
        texts = (value for value in frame[column].unique() if isinstance(value, str))
        if changed := {text: pattern.sub(new, text) for text in texts if pattern.match(text)}:
            frame[column] = frame[column].replace(changed)
    return frame


def as_csv(frame: pd.DataFrame) -> bytes:
    """Return a table whose text stays text in a spreadsheet."""
    # The csv module quotes only the line breaks that its own line ending holds.
    text = _replace_text(frame, _NEEDS_APOSTROPHE, "'").to_csv(index=False, lineterminator="\r\n")
    return as_bytes(_UNQUOTED_RETURN.sub(r"\1", text))


def _read_csv(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(
        path,
        dtype=dict.fromkeys(TEXT_COLUMNS, object) | dict.fromkeys(COUNT_COLUMNS, "Int64"),
        keep_default_na=False,
        na_values=[""],
    )
    return _replace_text(frame, re.compile("^'"), "")
