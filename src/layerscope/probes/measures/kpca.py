"""The error e(d) on d leading kernel components (Montavon et al. 2010), on features as given."""

from collections.abc import Iterator

import numpy as np

from layerscope.numerics.distances import squared_distances
from layerscope.numerics.kernel_analysis import bandwidths, kernel_errors
from layerscope.probes.base import Probe, Size, Value
from layerscope.probes.study import Layer, Study, sample_rows

FIT_ROWS = 2_500
TEST_ROWS = 7_500
DIMENSIONS = (1, 2, 4, 8, 16, 32, 64, 128)


class KernelAnalysis(Probe):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        fit = sample_rows(study.labels.train, FIT_ROWS, study.seed)
        test = sample_rows(study.labels.test, TEST_ROWS, study.seed)
        if len(fit) + len(test) < len(study.labels.train) + len(study.labels.test):
            self.notes.append(
                f"The kernel analysis uses a stratified sample of {len(fit):,} fitting and "
                f"{len(test):,} test rows (seed {study.seed})."
            )
        self.fit, self.test = study.backend.asarray(fit), study.backend.asarray(test)

    def measure(self, layer: Layer) -> Iterator[Value]:
        backend = layer.backend
        yield Value("kpca_fit_rows", len(self.fit))
        yield Value("kpca_test_rows", len(self.test))
        fit = layer.train[self.fit]
        among_fit = squared_distances(backend, fit, fit)
        sigmas = bandwidths(backend, among_fit)
        if not len(sigmas):
            empty = np.full(len(DIMENSIONS), np.nan)
            for metric in ("kpca_test_error", "kpca_train_error", "kpca_sigma"):
                yield Value(metric, empty, DIMENSIONS, reason="All fitting rows are the same.")
            return

        test = layer.test if len(self.test) == len(layer.test) else layer.test[self.test]
        squared = among_fit, squared_distances(backend, test, fit)
        labels = layer.train_labels[self.fit], layer.test_labels[self.test]
        errors = kernel_errors(backend, squared, labels, sigmas, DIMENSIONS)
        best = errors.test.argmin(axis=0), np.arange(len(DIMENSIONS))
        yield Value("kpca_test_error", errors.test[best], DIMENSIONS)
        yield Value("kpca_train_error", errors.train[best], DIMENSIONS)
        yield Value("kpca_sigma", sigmas[best[0]], DIMENSIONS)

    @staticmethod
    def cost(size: Size) -> float:
        fit, test = min(size.train, FIT_ROWS), min(size.test, TEST_ROWS)
        distances = 2 * fit * (fit + test) * (size.width + 1500)
        return distances + 15_000 * fit**2 + 3e6 * (fit + 500) * size.classes


PROBE = KernelAnalysis
