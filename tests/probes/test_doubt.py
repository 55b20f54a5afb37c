import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import average_precision_score

from layerscope.probes.doubt import LAYERS, Doubts


def evidence(random, truth, gap, classes=4):
    """The exact log-likelihoods of a Gaussian view of the class. Independent views add up."""
    return gap * (gap * np.eye(classes)[truth] + random.normal(size=(len(truth), classes)))


def doubts_of(layers, labels):
    doubts = Doubts()
    for logits in layers:
        doubts.add(logits, logits[::-1], labels)
    return doubts


def test_miscalibrated_and_useless_layers_give_the_exact_posterior():
    random, truth = np.random.default_rng(0), np.arange(8000) % 4
    first, second = evidence(random, truth, 1), evidence(random, truth, 1.5)
    doubts = doubts_of([3 * first, random.normal(size=first.shape), second / 2], truth)
    posterior = softmax(first + second, axis=1)
    doubt, suggested = doubts.of("train", truth)
    np.testing.assert_allclose(doubt, 1 - posterior[np.arange(8000), truth], atol=0.05)
    assert (suggested == posterior.argmax(axis=1)).mean() > 0.98
    np.testing.assert_equal(doubts.of("test", truth[::-1]), (doubt[::-1], suggested[::-1]))


def test_layers_together_find_wrong_labels_better_than_any_one():
    random, truth = np.random.default_rng(0), np.arange(1000) % 4
    wrong = random.random(1000) < 0.1
    labels = (truth + wrong * random.integers(1, 4, 1000)) % 4
    layers = [evidence(random, truth, 1.5) for _ in range(3)]

    def precision(layers):
        return average_precision_score(wrong, doubts_of(layers, labels).of("train", labels)[0])

    assert precision(layers) > max(0.85, *(precision([layer]) + 0.1 for layer in layers))


def test_only_the_best_layers_are_kept():
    random, truth = np.random.default_rng(0), np.arange(200) % 4
    good = [evidence(random, truth, 2) for _ in range(LAYERS)]
    poor = [evidence(random, truth, 0.2) for _ in range(10)]
    few, many = doubts_of(good, truth), doubts_of(poor, truth)
    many.of("train", truth)
    for logits in good + poor:
        many.add(logits, logits[::-1], truth)
    np.testing.assert_equal(many.of("train", truth), few.of("train", truth))
    assert len(pickle.dumps(many)) == pytest.approx(len(pickle.dumps(few)), rel=0.01)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 20), st.integers(1, 4), st.integers(1, 8), st.sampled_from([0, 1, 50, 1e25]))
def test_doubt_is_a_chance_and_certain_for_an_unknown_class(count, classes, layers, gap):
    random = np.random.default_rng(count)
    truth = random.integers(classes, size=count)
    doubts = doubts_of([evidence(random, truth, gap, classes) for _ in range(layers)], truth)
    doubt, suggested = doubts.of("train", truth)
    assert ((doubt >= 0) & (doubt <= 1)).all()
    assert set(suggested) <= set(range(classes))
    assert (doubts.of("test", np.full(count, -1))[0] == 1).all()
