import numpy as np
import pytest

from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.probes.comparing import cka_matrix
from tests.numerics.awkward import awkward
from tests.probes.running import run_probes, values


def hsic(x, y):
    """Song et al. (2012), equation 5, on n×n kernels."""
    n = len(x)
    k, m = (rows @ rows.T * (1 - np.eye(n)) for rows in (x, y))
    return np.trace(k @ m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)


def expected(a, b):
    return [[hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)) for y in b.values()] for x in a.values()]


@pytest.fixture
def layers():
    return {kind: awkward(kind, rows=60)[0] for kind in ("plain", "duplicates", "wide")}


def test_layers_of_one_model(device, layers):
    labels = np.arange(60) % 2
    other_rows = {name: rows[::-1] ** 2 for name, rows in layers.items()}
    results = run_probes(Features(other_rows, labels, layers, labels), probes="cka", device=device)
    np.testing.assert_allclose(values(results, "cka").reshape(3, 3), expected(layers, layers))
    assert results.table["x"].tolist() == [0, 1, 2] * 3


def test_two_models_with_a_large_offset_and_a_dead_layer(device, layers):
    others = {"first": np.tanh(layers["plain"]), "second": layers["wide"][:, :200]}
    shifted = {name: rows + 1e6 for name, rows in others.items()} | {"dead": np.full((60, 2), 0.1)}
    matrix = cka_matrix(layers, shifted, device)
    np.testing.assert_allclose(matrix[:, :2], expected(layers, others), atol=1e-8)
    assert np.isnan(matrix[:, 2]).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((59, 2)), "same rows"),
        (np.ones((3, 2)), "needs 4"),
        (np.full((60, 2), np.nan), "NaN"),
    ],
)
def test_bad_rows_name_their_layer(layers, rows, message):
    with pytest.raises(LayerscopeError, match=message) as error:
        cka_matrix(layers, {"odd": rows}, "cpu")
    assert "'odd'" in str(error.value)
