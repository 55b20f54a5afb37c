"""The test accuracy of a Gaussian SVM on all training rows, standardised."""

from collections.abc import Iterator

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.numerics.scaling import standardisation
from layerscope.numerics.svm import fit_svm, predict_svm
from layerscope.probes.base import Probe, Size, Value, accuracy
from layerscope.probes.study import Layer, Study
from layerscope.splits import stratified_split

C_CHOICES = (0.1, 1.0, 10.0, 100.0)
HELD_OUT = 0.2
MAX_CLASSES = 5_000


class GaussianSvm(Probe):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        rows, classes = len(study.labels.train), len(study.labels.classes)
        if classes > MAX_CLASSES:
            raise LayerscopeError(f"`svm` takes up to {MAX_CLASSES:,} classes, not {classes:,}.")
        if 8 * rows * classes > study.backend.memory_bytes():
            raise LayerscopeError(
                f"An SVM of {rows:,} rows and {classes:,} classes takes "
                f"{8 * rows * classes / 1e9:,.1f} GB, which is more than there is. Set max_rows."
            )
        self.c = None if study.svm_c == "auto" else float(study.svm_c)

    def measure(self, layer: Layer) -> Iterator[Value]:
        if self.c is None:
            self.c = self._choose_c()
        svm = fit_svm(layer.backend, layer.train, self.study.labels.train, layer.scaling, self.c)
        if not svm.converged:
            name = self.study.names[layer.position]
            self.notes.append(f"The SVM of layer {name!r} stopped short of its tolerance.")
        yield from accuracy("svm_accuracy", predict_svm(layer.backend, svm, layer.test), layer)
        yield Value("svm_support_vectors", len(svm.vectors))

    def _choose_c(self) -> float:
        study, backend = self.study, self.study.backend
        labels, middle = study.labels.train, len(study.names) // 2
        fitting = max(round(len(labels) * (1 - HELD_OUT)), len(study.labels.classes))
        fit, held = stratified_split(labels, [fitting], study.seed)
        if not len(held):
            self.notes.append("The SVM uses C = 1: no training row could be held out to pick it.")
            return 1.0
        rows = study.rows("train", middle)
        fit_rows, held_rows = rows[backend.asarray(fit)], rows[backend.asarray(held)]
        scaling = standardisation(backend, fit_rows)

        def correct(c: float) -> int:
            svm = fit_svm(backend, fit_rows, labels[fit], scaling, c)
            return np.sum(backend.to_host(predict_svm(backend, svm, held_rows)) == labels[held])

        c = max(C_CHOICES, key=correct)
        self.notes.append(
            f"The SVM uses C = {c:g}, picked on {len(held):,} held-out training rows "
            f"of layer {study.names[middle]!r}."
        )
        return c

    @staticmethod
    def cost(size: Size) -> float:
        entries = size.train * (size.train + size.test) / 2
        voting = size.test * size.classes * (size.train + 20 * size.classes)
        return entries * (size.width + 30) + voting + 2e5 * size.classes**2


PROBE = GaussianSvm
