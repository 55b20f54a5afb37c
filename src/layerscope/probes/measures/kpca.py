"""The error e(d) on d leading kernel components (Montavon et al. 2010), on features as given."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.distances import squared_distances
from layerscope.numerics.kernel_analysis import bandwidths, kernel_errors
from layerscope.probes.base import (
    Measured,
    Note,
    Probe,
    Value,
)
from layerscope.probes.study import Layer
from layerscope.splits import sample_rows

FIT_ROWS = 2_500
TEST_ROWS = 7_500
DIMENSIONS = (1, 2, 4, 8, 16, 32, 64, 128)
HEADLINE_D = 16  # the one that Montavon et al. follow across layers
ERROR = Metric(
    "kpca_test_error",
    "e(16)",
    ".1%",
    "The test error of a classifier on the 16 leading kernel principal components.",
    higher_is_better=False,
    title="16 kernel components",
    at=HEADLINE_D,
)


@dataclass(frozen=True)
class Kpca(Probe):
    """Fits a classifier on the d leading components of a Gaussian kernel."""

    metrics = (
        ERROR,
        Metric("kpca_train_error", "e(16), training", ".1%", at=HEADLINE_D, headline=False),
    )
    needs = ("classes",)

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, given, seed = layer.backend, layer.data.labels, layer.data.seed
        fit_rows = backend.asarray(sample_rows(given.train, FIT_ROWS, seed))
        test_rows = backend.asarray(sample_rows(given.test, TEST_ROWS, seed))
        if layer.is_last and len(fit_rows) + len(test_rows) < len(given.train) + len(given.test):
            yield Note(
                f"The kernel analysis uses a stratified sample of {len(fit_rows):,} fitting and "
                f"{len(test_rows):,} test rows (seed {seed})."
            )
        yield Value("kpca_fit_rows", len(fit_rows))
        yield Value("kpca_test_rows", len(test_rows))
        fit = layer.train[fit_rows]
        among_fit = squared_distances(backend, fit, fit)
        sigmas = bandwidths(backend, among_fit)
        if not len(sigmas):
            empty = np.full(len(DIMENSIONS), np.nan)
            for metric in ("kpca_test_error", "kpca_train_error", "kpca_sigma"):
                yield Value(metric, empty, DIMENSIONS, reason="All fitting rows are the same.")
            return

        test = layer.test if len(test_rows) == len(layer.test) else layer.test[test_rows]
        squared = among_fit, squared_distances(backend, test, fit)
        labels = layer.train_labels[fit_rows], layer.test_labels[test_rows]
        errors = kernel_errors(backend, squared, labels, sigmas, DIMENSIONS)
        best = errors.test.argmin(axis=0), np.arange(len(DIMENSIONS))
        yield Value("kpca_test_error", errors.test[best], DIMENSIONS)
        yield Value("kpca_train_error", errors.train[best], DIMENSIONS)
        yield Value("kpca_sigma", sigmas[best[0]], DIMENSIONS)
