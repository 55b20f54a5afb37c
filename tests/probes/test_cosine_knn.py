import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from tests.numerics.awkward import awkward
from tests.probes.running import probe, value


@pytest.mark.parametrize("rows", [12, 240])
@pytest.mark.parametrize("kind", ["plain", "duplicates", "unbalanced", "wide"])
def test_matches_the_protocol_with_some_zero_rows(device, kind, rows):
    train, labels, test, _ = awkward(kind, rows=rows)
    train[3], test[:2] = 0, 0
    expected = []
    for similarity in cosine_similarity(test, train).round(12):
        best = np.argsort(-similarity, kind="stable")[:20]
        expected.append(np.bincount(labels[best], np.exp(similarity[best] / 0.07)).argmax())
    assert (
        value(probe("cosine_knn", device, train, labels, test, expected), "cosine_knn_accuracy")
        == 1
    )
