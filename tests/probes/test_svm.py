import re

import numpy as np
import pytest
from sklearn.svm import SVC

from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.probes.measures import svm
from tests.numerics.awkward import awkward, standardised
from tests.probes.running import probe, run_probes, value


def test_matches_scikit_learn(device):
    train, labels, test, truth = data = awkward("constant", test_rows=500)
    train, test = standardised(train, test)
    oracle = SVC(C=10, gamma=0.5 / np.linalg.norm(train, axis=1).mean() ** 2).fit(train, labels)
    results = probe("svm", device, *data, svm_c=10)
    assert value(results, "svm_accuracy") == pytest.approx(oracle.score(test, truth), abs=0.0021)
    assert value(results, "svm_support_vectors") == pytest.approx(len(oracle.support_), abs=1)


def test_c_is_picked_at_the_middle_layer_without_the_test_rows(device):
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, (150, 1))
    stripes = np.sin(9 * points[:, 0]) > 0
    train = {"a": 1.0 * stripes, "b": points, "c": 1.0 * stripes}
    notes = [
        run_probes(
            Features(train, stripes, train, truth), probes="svm", device=device, svm_c="auto"
        ).notes
        for truth in (stripes, ~stripes)
    ]
    assert notes[0] == notes[1]
    assert re.fullmatch(
        r"The SVM uses C = 100?, picked on 30 held-out .* layer 'b'\.", notes[0][-1]
    )


def test_too_many_classes_are_refused(monkeypatch):
    monkeypatch.setattr(svm, "MAX_CLASSES", 2)
    with pytest.raises(LayerscopeError, match="up to 2 classes"):
        probe("svm", "cpu", *awkward("plain"))
