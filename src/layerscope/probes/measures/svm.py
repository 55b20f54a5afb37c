"""The test accuracy of a Gaussian SVM on all training rows, standardised."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.numerics.scaling import standardisation
from layerscope.numerics.svm import fit_svm, predict_svm
from layerscope.options import Options
from layerscope.probes.base import Measured, Note, Probe, Value, check_penalty, score_metrics
from layerscope.probes.scores import classified
from layerscope.probes.study import Layer, ProbeInput
from layerscope.splits import stratified_split

C_CHOICES = (0.1, 1.0, 10.0, 100.0)
HELD_OUT = 0.2
MAX_CLASSES = 5_000


@dataclass(frozen=True)
class Svm(Probe):
    """A support vector machine with a Gaussian kernel.

    `c` is the penalty on errors. "auto" picks it once, on held-out rows of the middle layer.
    """

    c: float | str = 1.0

    metrics = tuple(
        score_metrics(
            "svm", "SVM", "Gaussian SVM", "A strong non-linear classifier is fitted on the layer."
        )
    )
    needs = ("classes",)

    def __post_init__(self) -> None:
        check_penalty("svm_c", self.c)

    @classmethod
    def configured(cls, options: Options) -> Self:
        return cls(options.svm_c)

    def check(self, data: ProbeInput) -> None:
        rows, classes = len(data.labels.train), len(data.labels.names)
        if classes > MAX_CLASSES:
            raise LayerscopeError(f"`svm` takes up to {MAX_CLASSES:,} classes, not {classes:,}.")
        if 8 * rows * classes > data.backend.memory_bytes():
            raise LayerscopeError(
                f"An SVM of {rows:,} rows and {classes:,} classes takes "
                f"{8 * rows * classes / 1e9:,.1f} GB, which is more than there is. Set max_rows."
            )

    def measure(self, layer: Layer) -> Iterator[Measured]:
        if self.c == "auto" and not layer.position:
            layer.memory["c"], note = _choose_c(layer.data)
            yield Note(note)
        c = float(layer.memory.get("c", self.c))
        svm = fit_svm(layer.backend, layer.train, layer.data.labels.train, layer.scaling, c)
        if not svm.converged:
            yield Note(f"The SVM of layer {layer.name!r} stopped short of its tolerance.")
        yield from classified(
            layer, "svm", layer.backend.to_host(predict_svm(layer.backend, svm, layer.test))
        )
        yield Value("svm_support_vectors", len(svm.vectors))


def _choose_c(data: ProbeInput) -> tuple[float, str]:
    backend, labels, middle = data.backend, data.labels.train, len(data.names) // 2
    fitting = max(round(len(labels) * (1 - HELD_OUT)), len(data.labels.names))
    fit, held = stratified_split(labels, [fitting], data.seed)
    if data.groups:
        is_held = data.folds(round(1 / HELD_OUT)) == 0
        fit, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    if not len(held) or len(np.unique(labels[fit])) < len(data.labels.names):
        return 1.0, "The SVM uses C = 1: no training row could be held out to pick it."
    rows = data.rows("train", middle)
    fit_rows, held_rows = rows[backend.asarray(fit)], rows[backend.asarray(held)]
    scaling = standardisation(backend, fit_rows)

    def correct(c: float) -> int:
        svm = fit_svm(backend, fit_rows, labels[fit], scaling, c)
        return np.sum(backend.to_host(predict_svm(backend, svm, held_rows)) == labels[held])

    c = max(C_CHOICES, key=correct)
    return c, (
        f"The SVM uses C = {c:g}, picked on {len(held):,} held-out training rows "
        f"of layer {data.names[middle]!r}."
    )
