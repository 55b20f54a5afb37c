"""Which labels are probably wrong, by the linear probes of the layers that carry the class best."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

LAYERS = 6
LARGEST_LOGIT = 1e30


class _Layer(NamedTuple):
    loss: float
    train: np.ndarray
    test: np.ndarray


class Doubts:
    """A label's doubt is the chance of any other class, by a weighted sum of the layers' logits.

    The weights are those under which the training labels are likeliest. That calibrates the
    chances, and silences a layer that adds nothing.
    """

    def __init__(self) -> None:
        self._layers: list[_Layer] = []
        self._labels = np.empty(0, dtype=int)
        self._weights: np.ndarray | None = None

    def add(
        self, train_logits: np.ndarray, test_logits: np.ndarray, train_labels: np.ndarray
    ) -> None:
        """Offer one layer. A training row's logits must come from a fit that did not see it."""
        train, test = (
            np.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT).astype("float32", copy=False)
            for logits in (train_logits, test_logits)
        )
        loss = -_log_chances([train], np.ones(1))[np.arange(len(train)), train_labels].sum()
        layers = sorted([*self._layers, _Layer(loss, train, test)], key=lambda layer: layer.loss)
        self._layers, self._labels, self._weights = layers[:LAYERS], train_labels, None

    def of(
        self, split: Literal["train", "test"], labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's doubt, from 0 to 1, and its likeliest class.

        A label of -1 is a class that no training row has. Its doubt is 1.
        """
        if self._weights is None:
            self._weights = _likeliest_weights([each.train for each in self._layers], self._labels)
        logs = _log_chances([getattr(layer, split) for layer in self._layers], self._weights)
        own = np.exp(logs[np.arange(len(labels)), labels])
        return np.where(labels < 0, 1, 1 - own), logs.argmax(axis=1)


def _log_chances(layers: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    scores = np.zeros(layers[0].shape)
    for logits, weight in zip(layers, weights, strict=True):
        scores += weight * logits
    scores -= scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def _likeliest_weights(layers: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize  # It is slow to import.

    even = np.full(len(layers), 1 / len(layers))
    surprise = partial(_surprise, layers, labels, even)
    return minimize(surprise, even, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(even)).x


def _surprise(
    layers: list[np.ndarray], labels: np.ndarray, prior: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the loss per row, and its gradient. The prior keeps separable rows' weights finite."""
    logs, truth = _log_chances(layers, weights), (np.arange(len(labels)), labels)
    errors, away = np.exp(logs), weights - prior
    errors[truth] -= 1
    # Unlike a BLAS product, einsum sums in one order for any number of threads.
    slope = away + [np.einsum("ij,ij->", errors, logits) for logits in layers]
    return (away @ away / 2 - logs[truth].sum()) / len(labels), slope / len(labels)
