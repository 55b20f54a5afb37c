"""Features that differ only in their last bits are constant. Tiny features are not."""

import numpy as np
import pytest

from tests.numerics.awkward import awkward
from tests.probes.running import probe, value

PROBES = ["knn", "collapse", "contraction", "dimension", "cka"]


def last_bits(labels, dtype):
    return np.tile(1 + np.finfo(dtype).eps * labels[:, None], 3).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_layer_of_rounding_is_constant(device, dtype):
    labels = np.arange(30) % 3
    rows = last_bits(labels, dtype)
    results = probe(PROBES, device, rows, labels, rows, labels)
    assert value(results, "nn_accuracy") == pytest.approx(1 / 3)
    assert {"nc1", "cka", "twonn_dimension", "participation_ratio"} <= {*results.undefined["only"]}


def test_tiny_features_count_and_rounding_beside_them_does_not(device):
    train, labels, test, truth = awkward("plain", rows=60, test_rows=30)
    plain = probe("knn", device, train, labels, test, truth)
    train, test = (
        np.hstack([1e-8 * rows, last_bits(classes, "float32")]).astype("float32")
        for rows, classes in ((train, labels), (test, truth))
    )
    mixed = probe("knn", device, train, labels, test, truth)
    assert list(mixed.samples["neighbour_index"]) == list(plain.samples["neighbour_index"])
