import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from layerscope.probes.measures.contraction import component_counts
from tests.numerics.awkward import KINDS, awkward, standardised
from tests.probes.running import probe, values


@pytest.mark.parametrize("kind", KINDS)
def test_matches_pca_and_all_pairs(device, kind):
    train, labels, test, _ = data = awkward(kind)
    results = probe("contraction", device, *data)
    curves = values(results, "class_variance").reshape(3, train.shape[1])
    for label, distance in enumerate(values(results, "intra_class_distance")):
        rows = standardised(train, test)[0][labels == label]
        variances = PCA(svd_solver="full").fit(rows).explained_variance_ * (1 - 1 / len(rows))
        np.testing.assert_allclose(curves[label, : len(variances)], variances.cumsum(), rtol=1e-7)
        assert curves[label, -1] == pytest.approx(rows.var(axis=0).sum())
        assert distance == pytest.approx(cdist(rows, rows).mean())


def test_a_class_of_one_row_has_no_spread(device):
    train, labels, test, truth = awkward("plain")
    labels[0] = 9
    table = probe("contraction", device, train, labels, test, truth).table
    assert table.loc[table["label"] == "9", "value"].tolist() == [0] * 7


def test_curves_of_many_wide_classes_are_thinned_but_end_at_the_width():
    assert component_counts(100, 1000).tolist() == [1, 2, 4, 8, 16, 32, 64, 100]
