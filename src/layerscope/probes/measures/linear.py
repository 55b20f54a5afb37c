"""The test accuracy of multinomial logistic regression, on standardised features."""

from collections.abc import Iterator
from dataclasses import dataclass

from layerscope.numerics.backend import Array
from layerscope.numerics.logistic import fit_logistic
from layerscope.numerics.scaling import scaled_with_norms
from layerscope.probes.base import (
    Measured,
    Note,
    Probe,
    Value,
    accuracy,
    accuracy_metric,
)
from layerscope.probes.study import Layer


@dataclass(frozen=True)
class Linear(Probe):
    """Multinomial logistic regression."""

    metrics = (
        accuracy_metric(
            "linear_accuracy",
            "linear",
            "linear probe",
            "A linear classifier is fitted on the layer.",
        ),
    )
    needs = ("classes",)

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend = layer.backend
        rows = scaled_with_norms(backend, layer.train, layer.scaling, "float32")[:, :-1]
        model = fit_logistic(backend, rows, layer.train_labels, layer.classes)
        if not model.converged:
            yield Note(f"The linear fit of layer {layer.name!r} hit its limit of steps.")

        def predict(block: slice) -> Array:
            scores = layer.scaling(layer.test[block]) @ model.weights[:, :-1].T
            return (scores + model.weights[:, -1]).argmax(axis=1)

        blocks = backend.blocks(len(layer.test), 8 * (rows.shape[1] + layer.classes), 256)
        predicted = backend.xp.concatenate(backend.map(predict, blocks))
        yield from accuracy("linear_accuracy", predicted, layer)
        yield Value("linear_objective", model.objective / len(rows))
