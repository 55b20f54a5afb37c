"""A run's result table as arrays over its layers."""

import numpy as np
import pandas as pd

from layerscope.results import ProbeResults

# In order of trust: findings rest on the first one that was measured.
ACCURACIES = {
    "linear_accuracy": "linear probe",
    "svm_accuracy": "Gaussian SVM",
    "cosine_knn_accuracy": "cosine 20-NN",
    "nn_accuracy": "1-NN",
}
KPCA_DIMENSIONS = 16  # the d of e(d) that Montavon et al. follow across layers


class Curves:
    """Whatever was not measured is NaN.

    `ProbeResults.curve` takes milliseconds a call, too long for a report on a thousand runs.
    """

    def __init__(self, results: ProbeResults) -> None:
        self.results = results
        self.layers = results.layers
        table = results.table
        self._metric, metrics = pd.factorize(table["metric"])
        self._codes = {metric: code for code, metric in enumerate(metrics)}
        layer, names = pd.factorize(table["layer"])
        positions = {name: position for position, name in enumerate(self.layers)}
        self._position = np.array([positions[name] for name in names], dtype=int)[layer]
        self._x = table["x"].to_numpy(dtype=float, na_value=np.nan)
        self._value = table["value"].to_numpy(dtype=float, na_value=np.nan)

    def _rows(self, metric: str) -> np.ndarray:
        rows = np.flatnonzero(self._metric == self._codes.get(metric, -1))
        return rows[np.isfinite(self._value[rows])]

    def has(self, metric: str) -> bool:
        return len(self._rows(metric)) > 0

    def __call__(self, metric: str, x: float | None = None) -> np.ndarray:
        """Return a metric by layer, averaged over classes if it has them."""
        rows = self._rows(metric)
        if x is not None:
            rows = rows[self._x[rows] == x]
        positions, depth = self._position[rows], len(self.layers)
        sums = np.bincount(positions, self._value[rows], minlength=depth)
        counts = np.bincount(positions, minlength=depth)
        return sums / np.where(counts, counts, np.nan)

    def _pivot(self, metric: str, column: str, combine: str) -> pd.DataFrame:
        rows = self._rows(metric)
        keys = self.results.table[column].iloc[rows].to_numpy()
        values = pd.Series(self._value[rows]).groupby([self._position[rows], keys])
        return values.agg(combine).unstack().reindex(range(len(self.layers)))

    def by_x(self, metric: str) -> pd.DataFrame:
        """Return a row per layer and a column per x, averaged over classes."""
        return self._pivot(metric, "x", "mean")

    def by_class(self, metric: str) -> pd.DataFrame:
        """Return a row per layer and a column per class; of a cumulated metric, its total."""
        return self._pivot(metric, "label", "max")

    def accuracies(self) -> list[str]:
        return [metric for metric in ACCURACIES if self.has(metric)]

    def chance(self) -> float:
        return float(np.fmax.reduce(self("chance_accuracy")))

    def kpca_error(self) -> np.ndarray:
        return self("kpca_test_error", KPCA_DIMENSIONS)

    def kpca_rows(self) -> float:
        rows = np.fmin.reduce(self("kpca_test_rows"))
        return float(np.nan_to_num(rows, nan=self.results.test_rows))

    def boundary_share(self) -> np.ndarray:
        """Return |Γ¹| as a share of the training rows."""
        return self("local_support_vectors", 1) / self.results.train_rows

    def class_spread(self) -> np.ndarray:
        """Return the intra-class distance in a unit that is the same at every width.

        Two rows of D standardised features lie √(2D) apart, in root mean square.
        """
        return self("intra_class_distance") / np.sqrt(2 * np.array(self.results.widths))
