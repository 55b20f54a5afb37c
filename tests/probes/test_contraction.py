from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from layerscope.probes.measures.contraction import component_counts
from tests.numerics.awkward import KINDS, awkward, standardised
from tests.numerics.stand_in import DeviceArray
from tests.probes.running import probe, value, values

RATIO = "intra_class_distance_ratio"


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


@pytest.mark.parametrize("kind", KINDS)
def test_the_shuffled_distance_is_the_mean_over_shuffles(device, kind):
    train, labels, test, _ = data = awkward(kind, classes=12)
    rows, random = standardised(train, test)[0], np.random.default_rng(0)
    distances = cdist(rows, rows)

    def within(labels):
        return np.mean([distances[np.ix_(labels == c, labels == c)].mean() for c in range(12)])

    shuffled = np.mean([within(random.permutation(labels)) for _ in range(40)])
    results = probe("contraction", device, *data)
    assert value(results, "intra_class_distance_shuffled") == pytest.approx(shuffled, rel=0.06)
    assert value(results, RATIO) == pytest.approx(within(labels) / shuffled, rel=0.06)


@pytest.mark.parametrize(("width", "rank"), [(8, 8), (500, 500), (64, 1)])
def test_noise_does_not_look_contracted(width, rank):
    labels = np.arange(320) % 10
    rows = np.tile(np.random.default_rng(0).normal(size=(320, rank)), width // rank)
    results = probe("contraction", "cpu", rows, labels, rows, labels)
    assert value(results, RATIO) == pytest.approx(1, abs=0.06)


def test_stored_results_that_lack_the_ratio_still_show():
    results = probe("contraction", "cpu", *awkward("plain"))
    stored = replace(results, table=results.table[~results.table["metric"].str.contains("ce_")])
    assert not stored.has(RATIO)
    assert "only" in str(stored)
    assert "spread" in stored._repr_html_()


def test_a_class_of_one_row_has_no_spread(device):
    train, labels, test, truth = awkward("plain")
    labels[0] = 9
    table = probe("contraction", device, train, labels, test, truth).table
    assert table.loc[table["label"] == "9", "value"].tolist() == [0] * 7


def test_curves_of_many_wide_classes_are_thinned_but_end_at_the_width():
    assert component_counts(100, 1000).tolist() == [1, 2, 4, 8, 16, 32, 64, 100]


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("name", ["contraction", "collapse"])
def test_more_classes_do_not_wait_for_the_host_more_often(name):
    def waits(classes):
        before = DeviceArray.host_waits
        probe(name, "cuda", *awkward("plain", classes=classes), maps=False)
        return DeviceArray.host_waits - before

    assert waits(3) == waits(20)
