"""Logistic or ridge regression on standardised features, with its penalty tuned for each layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.backend import Array
from layerscope.numerics.logistic import FOLDS, Fit, fit_logistic, fit_multilabel
from layerscope.numerics.ridge import fit_ridge
from layerscope.numerics.scaling import scaled_with_ones
from layerscope.options import Options
from layerscope.probes.base import (
    Column,
    Kept,
    Measured,
    Note,
    Probe,
    Value,
    check_penalty,
    score_metrics,
)
from layerscope.probes.doubt import Doubts
from layerscope.probes.scores import SCORES, scored
from layerscope.probes.study import SPLITS, Layer, ProbeInput
from layerscope.probes.targets import CLASSES, MULTILABEL, VALUES, Target

SELECTIVITY = Metric(
    "linear_selectivity",
    "selectivity",
    ".3f",
    "The linear probe's score, less its score on a control task with random labels.",
    higher_is_better=True,
    title="Selectivity",
)


@dataclass(frozen=True)
class Linear(Probe):
    """Logistic or ridge regression.

    `c` is the inverse of the penalty. "auto" picks it by cross-validation.
    """

    c: float | str = "auto"

    version = 2
    streams = True
    needs = (CLASSES, MULTILABEL, VALUES)
    metrics = (
        *score_metrics(
            "linear", "linear", "linear", "A linear model is fitted on the layer.", SCORES
        ),
        SELECTIVITY,
        Metric("linear_c", "C", headline=False),
    )

    def __post_init__(self) -> None:
        check_penalty("linear_c", self.c)

    @classmethod
    def configured(cls, options: Options) -> Self:
        return cls(options.linear_c)

    def metrics_for(self, data: ProbeInput) -> Sequence[Metric]:
        """With classes of about one size, the accuracy says all that the other two scores do."""
        shown = super().metrics_for(data)
        if data.labels.is_imbalanced:
            return shown
        return [
            replace(m, headline=False) if m.score in ("auroc", "balanced_accuracy") else m
            for m in shown
        ]

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, data = layer.backend, layer.data
        rows = scaled_with_ones(backend, layer.lazy_train, layer.scaling)
        folds = data.folds(FOLDS) if self.c == "auto" else None
        fixed = 1.0 if self.c == "auto" else float(self.c)
        c = None if folds is not None and folds.any() else fixed
        if self.c == "auto" and c and layer.is_last:
            yield Note(
                "The linear probe uses C = 1: too few training rows can be held out to pick it."
            )
        fit = _fit(layer, rows, data.labels, c, folds)
        if not fit.converged:
            yield Note(f"The linear fit of layer {layer.name!r} hit its limit of steps.")
        outputs = _outputs(layer, fit)
        kinds = ["r2"] if data.labels.kind == VALUES else ["accuracy", "balanced_accuracy", "auroc"]
        for kind in kinds:
            held_out = None if fit.held_out is None else _answers(data.labels, kind, fit.held_out)
            yield from scored(layer, "linear", kind, _answers(data.labels, kind, outputs), held_out)
        yield Value("linear_c", fit.c)
        yield Value("linear_objective", fit.objective / len(rows))
        for name, array in {"weights": fit.weights, **layer.scaling._asdict()}.items():
            yield Kept(f"linear/{layer.position}/{name}", backend.to_host(array))
        if data.control:
            yield from _selectivity(layer, rows, fit, outputs, kinds[0])
        if data.labels.kind == CLASSES and fit.held_out is not None:
            yield from _doubts(layer, fit.held_out, outputs)


def _fit(
    layer: Layer, rows: Array, target: Target, c: float | None, folds: np.ndarray | None
) -> Fit:
    backend, labels = layer.backend, layer.backend.asarray(target.train)
    if target.kind == CLASSES:
        return fit_logistic(backend, rows, labels, len(target.names), c, folds)
    return (fit_ridge if target.kind == VALUES else fit_multilabel)(backend, rows, labels, c, folds)


def _outputs(layer: Layer, fit: Fit) -> np.ndarray:
    def predict(block: slice) -> Array:
        return layer.scaling(layer.lazy_test[block]) @ fit.weights[:, :-1].T + fit.weights[:, -1]

    backend = layer.backend
    blocks = backend.blocks(len(layer.lazy_test), 8 * sum(fit.weights.shape), 256)
    return backend.to_host(backend.xp.concatenate(backend.map(predict, blocks)))


def _answers(target: Target, kind: str, outputs: np.ndarray) -> np.ndarray:
    if target.kind == CLASSES and kind == "auroc":
        return _log_odds(outputs)
    if kind in ("auroc", "r2"):
        return outputs
    return outputs.argmax(axis=1) if target.kind == CLASSES else (outputs > 0).astype(np.int8)


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """They rank rows as the probabilities do, and do not round to a tie near certainty."""
    rows, top = np.arange(len(logits)), logits.argmax(axis=1)
    shifted = logits.astype(float) - logits[rows, top][:, None]
    weights = np.exp(np.maximum(shifted, -700))
    weights[rows, top] = 0
    others = weights.sum(axis=1, keepdims=True) - weights + 1
    others[rows, top] = weights.sum(axis=1)
    return shifted - np.log(others)


def _selectivity(
    layer: Layer, rows: Array, fit: Fit, outputs: np.ndarray, kind: str
) -> Iterator[Measured]:
    """Hewitt and Liang (2019): the same probe, with the same penalty, learns random labels."""
    labels, control = layer.data.labels, layer.data.control
    assert control
    memorised = _outputs(layer, _fit(layer, rows, control, fit.c, None))
    real = SCORES[kind](labels.test, _answers(labels, kind, outputs))
    random = SCORES[kind](control.test, _answers(control, kind, memorised))
    if real and random:
        yield Value(f"linear_control_{kind}", random.value)
        yield Value(SELECTIVITY.name, real.value - random.value)


def _doubts(layer: Layer, held_out: np.ndarray, outputs: np.ndarray) -> Iterator[Column]:
    labels, doubts = layer.data.labels, layer.memory.setdefault("doubts", Doubts())
    doubts.add(held_out, outputs, labels.train)
    for split in SPLITS if layer.is_last else ():
        doubt, suggested = doubts.of(split, getattr(labels, split))
        yield Column(split, "label_doubt", doubt)
        yield Column(split, "suggested_label", suggested)
