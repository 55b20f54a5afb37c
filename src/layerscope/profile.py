"""What the probes found in one network, and its files."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load, save

from layerscope.csv_files import as_csv, read_csv
from layerscope.environment import private_mlflow
from layerscope.errors import LayerscopeError, did_you_mean, needing_extras
from layerscope.evidence import Evidence
from layerscope.files import PROFILE_FORMAT, NewerFormatError, as_json, read_json
from layerscope.metrics import Metric
from layerscope.outputs import PROFILE_FILES, is_ours, listed_pictures, replace_output
from layerscope.privacy import relative_names

TABLE_COLUMNS = ["layer", "metric", "label", "x", "value"]
SOURCE_COLUMNS = ["source", "neighbour_source"]
TEXT_COLUMNS = [
    "layer",
    "metric",
    "label",
    "split",
    "neighbour_label",
    "suggested_label",
    *SOURCE_COLUMNS,
]
# Whole numbers that may be missing. As floats, they could not index the user's data.
COUNT_COLUMNS = ["boundary_layers", "prediction_depth", "neighbour_index", "map_row"]
COLUMN_TYPES = dict.fromkeys(TEXT_COLUMNS, object) | dict.fromkeys(COUNT_COLUMNS, "Int64")
COLUMN_TYPES |= dict.fromkeys(["x", "value", "neighbour_distance", "label_doubt"], float)
DESCRIBED = ("classes", "layers", "widths", "train_rows", "test_rows", "undefined", "notes")
LATER = ("name", "params", "target", "class_values")  # than format 1
ARRAYS = "arrays.safetensors"
# Whatever shows the user's data is listed among the pictures, which a server gets only on request.
TEXTS, SHEET = "thumbnails/all/texts.json", "thumbnails/all/sheet.jpg"


@dataclass(repr=False, eq=False)
class Profile:
    """Print it, read `table` and `samples`, `save` it, or log it to MLflow.

    `table` has a row per value: layer, metric, label, x, value. `label` and `x` are empty where a
    metric has none. An undefined value is NaN, and `undefined[layer][metric]` says why.

    `samples` has a row per probed sample, hardest first within each split: split, index (in the
    user's data), source (its file), label, what the probes say of it, and its nearest training row
    in the last layer. Columns whose probe did not run are empty.
    """

    table: pd.DataFrame
    samples: pd.DataFrame
    layers: list[str]
    widths: list[int]
    classes: list[str]
    train_rows: int
    test_rows: int
    target: str | None = "classes"  # or "multilabel" or "values", whose columns `classes` names
    class_values: list[Any] = field(default_factory=list)  # `classes`, in the labels' own type
    evidence: Evidence | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # fitted probes, terms and maps
    metrics: list[Metric] = field(default_factory=list)
    undefined: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    name: str = "features"
    params: dict[str, Any] = field(default_factory=dict)  # the model, the data and the options
    untrained: "Profile | None" = None  # the same model, with untrained weights
    thumbnails: dict[str, bytes] = field(default_factory=dict)  # PNG files, keyed like "train/17"
    texts: dict[str, str] = field(default_factory=dict)  # likewise, for rows that are texts
    sheet: bytes = b""  # a JPEG file with the image of each row on the map, in a square grid
    # Device, back end, seconds and peak GPU memory. It varies by machine, so it has its own file.
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._indexed: Any = None
        for metric in self.metrics:
            if metric.derive and not len(self._rows(metric.name)[0]):
                values = np.asarray(metric.derive(self), float)
                derived = pd.DataFrame(
                    {"layer": self.layers, "metric": metric.name, "value": values}
                )
                both = pd.concat([self.table, derived], ignore_index=True)
                self.table = both.astype(self.table.dtypes.to_dict())

    @property
    def baseline(self) -> pd.DataFrame | None:
        """Like `table`, for the same model with untrained weights."""
        return self.untrained.table if self.untrained else None

    @property
    def findings(self) -> list[str]:
        """What the profile says, in sentences."""
        from layerscope.reports.findings import findings

        return findings(self)

    @property
    def best_layer(self) -> str | None:
        """The layer to take features from, or None if no layer is clearly better than chance."""
        return (
            None
            if not self.evidence or self.evidence.best is None
            else self.layers[self.evidence.best]
        )

    @property
    def tied_layers(self) -> list[str]:
        """The best layer and those that the test rows cannot tell from it, in depth order."""
        return [self.layers[place] for place in self.evidence.tied] if self.evidence else []

    def estimator(self, layer: str | None = None) -> Any:
        """Return the best or the given layer's linear probe, as a fitted scikit-learn pipeline."""
        from layerscope.estimators import estimator

        if layer is None and (layer := self.best_layer) is None:
            raise LayerscopeError("No layer is clearly better than chance. Name the one to use.")
        place = self._place(layer)
        kept = {
            name.rpartition("/")[2]: v
            for name, v in self.arrays.items()
            if name.startswith(f"linear/{place}/")
        }
        if not kept:
            raise LayerscopeError(
                "This profile holds no fitted linear probe. Run the probe `linear`."
            )
        return estimator(kept, str(self.target), self.class_values, self.values("linear_c")[place])

    def map(self, layer: str) -> pd.DataFrame:
        """Return the rows of `samples` that are on the map, with their `x` and `y` at a layer."""
        if "map/points" not in self.arrays:
            raise LayerscopeError("This profile holds no maps. They need 30 rows, and maps=True.")
        x, y = self.arrays["map/points"][self._place(layer)].T
        return self.mapped_samples().assign(x=x, y=y)

    def mapped_samples(self) -> pd.DataFrame:
        if "map_row" not in self.samples:
            return self.samples[:0]
        return self.samples.dropna(subset="map_row").sort_values("map_row", ignore_index=True)

    def _place(self, layer: str) -> int:
        if layer not in self.layers:
            raise LayerscopeError(
                f"There is no layer {layer!r}. {did_you_mean(str(layer), self.layers)}"
            )
        return self.layers.index(layer)

    def curve(self, metric: str, x: float | None = None) -> pd.Series:
        """Return one metric by layer, as in `profile.curve("linear_accuracy").plot()`.

        Where a layer has a whole curve, such as `kpca_test_error`, `x` picks its point.
        """
        return pd.Series(self.values(metric, x), pd.Index(self.layers, name="layer"), name="value")

    def values(self, metric: str | Metric, x: float | None = None) -> np.ndarray:
        """Like `curve`, as an array. Classes are averaged, and what was not measured is NaN."""
        name, x = (metric.name, metric.at) if isinstance(metric, Metric) else (metric, x)
        rows, positions = self._rows(name)
        values = self.table["value"].to_numpy(float)[rows]
        kept = ~np.isnan(values) & (x is None or self.table["x"].to_numpy(float)[rows] == x)
        sums = np.bincount(positions[kept], values[kept], minlength=len(self.layers))
        counts = np.bincount(positions[kept], minlength=len(self.layers))
        return sums / np.where(counts, counts, np.nan)

    def has(self, metric: str | Metric) -> bool:
        return bool(np.isfinite(self.values(metric)).any())

    def pivot(self, metric: str, column: str = "x", combine: str = "mean") -> pd.DataFrame:
        """Return a row for each layer's position, and a column for each x or each label."""
        rows, positions = self._rows(metric)
        table = self.table.iloc[rows]
        values = table["value"].groupby([positions, table[column].to_numpy()]).agg(combine)
        return values.dropna().unstack().reindex(range(len(self.layers)))

    def _rows(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a metric's rows and their layers. Filtering anew is too slow for 1,000 runs."""
        table = self.table
        if self._indexed is not table or len(self._positions) != len(table):
            self._indexed, self._by_metric = table, table.groupby("metric").indices
            self._positions: np.ndarray = pd.Index(self.layers, dtype=object).get_indexer(
                table["layer"]
            )
        rows = self._by_metric.get(metric, np.empty(0, int))
        return rows, self._positions[rows]

    def shareable(self, with_images: bool = True) -> Self:
        """Return a copy with no absolute paths, or with no file names, images and texts at all."""
        samples, named = self.samples, [name for name in SOURCE_COLUMNS if name in self.samples]
        if not with_images:
            nameless = samples.assign(**dict.fromkeys(named))
            return replace(self, samples=nameless, thumbnails={}, texts={}, sheet=b"")
        paths = relative_names(path for name in named for path in samples[name].dropna())
        short = {name: [paths.get(path, path) for path in samples[name]] for name in named}
        return replace(self, samples=samples.assign(**short)) if paths else self

    def files(self) -> dict[str, bytes]:
        pictures = {f"thumbnails/{key}.png": png for key, png in self.thumbnails.items()}
        pictures |= {TEXTS: as_json({"texts": self.texts})} if self.texts else {}
        pictures |= {SHEET: self.sheet} if self.sheet else {}
        described = {name: getattr(self, name) for name in (*DESCRIBED, *LATER)}
        arrays = dict(self.arrays)
        for key, each in (("evidence", self), ("untrained_evidence", self.untrained)):
            described[key] = asdict(each.evidence) if each and each.evidence else None
        if self.untrained and "terms" in self.untrained.arrays:
            arrays["untrained_terms"] = self.untrained.arrays["terms"]
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        described["metrics"] = [asdict(replace(metric, derive=None)) for metric in self.metrics]
        return pictures | {
            "metrics.csv": as_csv(self.table),
            "samples.csv": as_csv(self.samples),
            **({ARRAYS: save(arrays, {"layerscope": "arrays"})} if arrays else {}),
            "provenance.json": as_json(self.provenance),
            "profile.json": as_json(described | {"pictures": sorted(pictures)}, PROFILE_FORMAT),
            **({"baseline.csv": as_csv(self.untrained.table)} if self.untrained else {}),
        }

    def save(self, folder: Path | str) -> None:
        """Write the tables and report.html, in place of any earlier profile in `folder`."""
        from layerscope.reports.page import render_report
        from layerscope.runs import Run

        files = self.files() | {"report.html": render_report([Run.of(self)]).encode()}
        replace_output(
            Path(folder), files, [*PROFILE_FILES, *listed_pictures(Path(folder), "profile.json")]
        )

    @classmethod
    def load(cls, folder: Path | str, *, samples: bool = True) -> Self:
        """Read what `save` wrote. The samples are by far the largest file, and can be left out."""
        folder = Path(folder)
        if not is_ours(folder, "profile.json"):
            raise LayerscopeError(f"{folder} holds no profile that layerscope has saved.")
        try:
            return cls._read(folder, samples)
        except NewerFormatError:
            raise
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise LayerscopeError(f"The profile in {folder} cannot be read: {error}") from error

    @classmethod
    def _read(cls, folder: Path, samples: bool) -> Self:
        described: Any = {"name": folder.resolve().name} | read_json(folder / "profile.json")
        table = _read_table(folder / "metrics.csv", described["layers"])
        if "metrics" in described:
            metrics = [Metric(**metric) for metric in described["metrics"]]
        else:
            # Format 1 held only what the built-in probes measure.
            from layerscope.probes.choosing import built_in_metrics

            metrics = built_in_metrics(set(table["metric"].unique()))
        profile = cls(
            table,
            read_csv(folder / "samples.csv", COLUMN_TYPES) if samples else pd.DataFrame(),
            **{name: described[name] for name in (*DESCRIBED, *LATER) if name in described},
            metrics=metrics,
            arrays=load((folder / ARRAYS).read_bytes())
            if samples and is_ours(folder, ARRAYS)
            else {},
            provenance=read_json(folder / "provenance.json"),
        )
        profile.evidence = profile._evidence_in(described, "evidence")
        terms = (
            {"terms": profile.arrays.pop("untrained_terms")}
            if "untrained_terms" in profile.arrays
            else {}
        )
        if is_ours(folder, "baseline.csv"):
            untrained = _read_table(folder / "baseline.csv", profile.layers)
            profile.untrained = replace(
                profile, table=untrained, samples=pd.DataFrame(), undefined={}, arrays=terms
            )
            profile.untrained.evidence = profile.untrained._evidence_in(
                described, "untrained_evidence"
            )
        for name in sorted(listed_pictures(folder, "profile.json")) if samples else ():
            if not (path := folder / name).exists():
                continue
            if name == TEXTS:
                profile.texts = read_json(path)["texts"]
            elif name == SHEET:
                profile.sheet = path.read_bytes()
            else:
                profile.thumbnails[f"{path.parent.name}/{path.stem}"] = path.read_bytes()
        return profile

    def _evidence_in(self, described: dict[str, Any], key: str) -> Evidence | None:
        if key in described:
            return described[key] and Evidence(**described[key])
        return self.unpaired_evidence()

    def unpaired_evidence(self) -> Evidence | None:
        """Format 1 kept only each layer's accuracy, and not which rows were right."""
        chance = self.values("chance_accuracy")[0]
        for metric in (metric for metric in self.metrics if metric.score == "accuracy"):
            if np.isfinite(scores := self.values(metric) + 0 * chance).all():
                return Evidence.unpaired(metric.name, scores, chance, self.test_rows)
        return None

    def log_to_mlflow(self, *, step: int | None = None, images: bool | None = None) -> str:
        """Log into the active run, or a new one, and return the run's id.

        With `step`, such as the epoch, the profile becomes a child of the active run.
        Thumbnails, texts and file names go to a remote server only with `images=True`.
        """
        with private_mlflow(), needing_extras():
            from layerscope.tracking.profiles import log_profile

            return log_profile(self, step=step, images=images)

    def __repr__(self) -> str:
        from layerscope.reports.text import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from layerscope.reports.page import render_fragment
        from layerscope.runs import Run

        return render_fragment(Run.of(self))


def _read_table(path: Path, layers: list[str]) -> pd.DataFrame:
    table = read_csv(path, COLUMN_TYPES)
    if list(table.columns) != TABLE_COLUMNS or not set(table["layer"].unique()) <= set(layers):
        raise ValueError(f"{path.name} does not list this profile's layers.")
    if not path.read_bytes().endswith(b"\n"):
        raise ValueError(f"{path.name} is cut short.")
    return table
