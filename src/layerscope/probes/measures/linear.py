"""The test accuracy of multinomial logistic regression, on standardised features."""

from collections.abc import Iterator

from layerscope.numerics.backend import Array
from layerscope.numerics.logistic import fit_logistic
from layerscope.numerics.scaling import scaled_with_norms
from layerscope.probes.base import Probe, Size, Value, accuracy
from layerscope.probes.study import Layer


class Linear(Probe):
    def measure(self, layer: Layer) -> Iterator[Value]:
        backend = layer.backend
        rows = scaled_with_norms(backend, layer.train, layer.scaling, "float32")[:, :-1]
        model = fit_logistic(backend, rows, layer.train_labels, layer.classes)
        if not model.converged:
            name = self.study.names[layer.position]
            self.notes.append(f"The linear fit of layer {name!r} hit its limit of steps.")

        def predict(block: slice) -> Array:
            scores = layer.scaling(layer.test[block]) @ model.weights[:, :-1].T
            return (scores + model.weights[:, -1]).argmax(axis=1)

        blocks = backend.blocks(len(layer.test), 8 * (rows.shape[1] + layer.classes), 256)
        predicted = backend.xp.concatenate(backend.map(predict, blocks))
        yield from accuracy("linear_accuracy", predicted, layer)
        yield Value("linear_objective", model.objective / len(rows))

    @staticmethod
    def cost(size: Size) -> float:
        return size.train * (size.width + 50.0) * (size.classes + 10) * min(50 + size.width, 300)


PROBE = Linear
