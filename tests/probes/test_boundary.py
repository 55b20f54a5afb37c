import numpy as np
import pytest

from layerscope.feature_files import Features
from tests.numerics.awkward import KINDS, awkward, brute_neighbours, standardised
from tests.probes.running import probe, run_probes, value, values


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "separable"])
def test_matches_the_papers_recurrence(device, kind):
    train, labels, test, _ = data = awkward(kind)
    indices, distances = brute_neighbours(standardised(train, test)[0], None, 30)
    sets = [{i for i in range(len(train)) if labels[indices[i, 0]] != labels[i]}]
    for k in range(1, 30):
        sets.append({i for i in sets[-1] if sum(labels[indices[i, : k + 1]] != labels[i]) > k / 2})
    support = np.isin(np.arange(len(train)), list(sets[0]))

    results = probe("boundary", device, *data)
    assert values(results, "local_support_vectors").tolist() == [len(found) for found in sets]
    assert value(results, "margin") == pytest.approx(distances[support, 0].min())
    for metric, rows in (("support_distance_cdf", support), ("interior_distance_cdf", ~support)):
        expected = np.percentile(distances[rows, 0], np.arange(101))
        np.testing.assert_allclose(values(results, metric), expected, rtol=1e-8)


def test_separated_classes_have_no_margin(device):
    results = probe("boundary", device, *awkward("separable"))
    assert np.isnan(value(results, "margin"))
    assert set(results.undefined["only"]) == {"margin", "support_distance_cdf"}
    assert not values(results, "local_support_vectors").any()


def test_fewer_rows_than_neighbours(device):
    results = probe("boundary", device, *awkward("plain", rows=6))
    assert np.isnan(values(results, "local_support_vectors")).tolist() == [False] * 5 + [True] * 25
    assert "only 5" in results.undefined["only"]["local_support_vectors"]


def test_samples_count_the_layers_in_a_row_up_to_the_last(device):
    apart, mixed = np.array([0.0, 1, 2, 10, 11, 12]), np.array([0.0, 1, 15, 10, 11, 12])
    layers, labels = {"a": mixed, "b": apart, "c": mixed, "d": mixed}, list("xxxyyy")
    results = run_probes(Features(layers, labels, layers, labels), probes="boundary", device=device)
    train = results.samples.query("split == 'train'")
    assert train["boundary_layers"].tolist() == [2, 0, 0, 0, 0, 0]
    hardest = train.iloc[0][["index", "label", "neighbour_index", "neighbour_label"]]
    assert hardest.tolist() == [2, "x", 5, "y"]
    assert train["neighbour_distance"].iloc[0] == pytest.approx(3 / mixed.std())
