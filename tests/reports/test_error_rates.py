"""Each statistical rule, by how often it errs over seeded draws."""

import numpy as np
import pytest
from scipy import stats

from layerscope import probe_arrays
from layerscope.evidence import Evidence
from layerscope.probes import scores

DRAWS = 1000


def evidence_of(right, chance, held_out=None):
    """`right` says, for each layer and test row, whether the probe was right."""
    terms = (right - chance) / right.shape[1]
    return Evidence(
        "m", list(right.mean(1)), chance, right.shape[1], (terms @ terms.T).tolist(), held_out
    )


def draws(accuracies, rows, chance, tuned, shared=0.5):
    random = np.random.default_rng(0)
    for _ in range(DRAWS):
        noise = random.normal(size=(len(accuracies) + 1, rows))
        hardness = shared**0.5 * noise[0] + (1 - shared) ** 0.5 * noise[1:]
        held_out = random.binomial(4 * rows, accuracies).tolist() if tuned else None
        yield evidence_of(hardness < stats.norm.ppf(accuracies)[:, None], chance, held_out)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(("rows", "chance"), [(20, 0.5), (80, 0.1), (300, 0.5)])
def test_noise_gives_no_best_layer(rows, chance, tuned):
    found = [each.best is not None for each in draws([chance] * 32, rows, chance, tuned, shared=0)]
    assert np.mean(found) <= 0.05


@pytest.mark.parametrize("tuned", [False, True])
def test_equal_layers_neither_fall_nor_leave_the_tie(tuned):
    wrong = [
        len(each.tied) < 12 or bool(each.falls()) for each in draws([0.7] * 12, 200, 0.1, tuned)
    ]
    assert np.mean(wrong) <= 0.05


@pytest.mark.parametrize("tuned", [False, True])
def test_a_small_real_lead_is_neither_left_out_nor_called_nothing(tuned):
    accuracies = [0.6, 0.79, 0.79, 0.79, 0.801]
    errors = [
        (4 not in each.tied, each.enough() is not None)
        for each in draws(accuracies, 400, 0.1, tuned, 0.999)
    ]
    assert np.mean(errors, axis=0).max() <= 0.05


def profile_of(strengths, seed, classes=2, rows=400):
    random, y = np.random.default_rng(seed), np.arange(rows) % classes
    layers = {
        f"l{at}": random.normal(size=(rows, 4)) + size * np.eye(4)[y % 4]
        for at, size in enumerate(strengths)
    }
    return probe_arrays(layers, y, probes="linear", seed=seed, maps=False)


def test_from_features_to_findings():
    # Two classes that far apart are told apart 70% of the time, which is 20 points above chance.
    strength = stats.norm.ppf(0.7) * 2**0.5
    noise = [profile_of([0] * 4, seed) for seed in range(60)]
    signal = [profile_of([0, strength, 0], seed) for seed in range(60)]
    assert sum(each.best_layer is not None or len(each.findings) > 1 for each in noise) <= 3
    assert sum(each.best_layer == "l1" for each in signal) >= 54
    assert sum("l1" in each.tied_layers for each in signal if each.best_layer) >= 0.95 * 54


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("kind", scores.SCORES)
def test_intervals_cover_the_true_score(kind, grouped):
    random, copies = np.random.default_rng(0), 5 if grouped else 1

    def measured(count, copies):
        truth = (random.random(count) < 0.3).astype(int)
        evidence = truth + random.normal(size=count)
        answers = {"auroc": np.c_[-evidence, evidence], "r2": 0.2 + 0.2 * evidence[:, None]}
        pair = (
            (truth[:, None] * 1.0 if kind == "r2" else truth),
            answers.get(kind, (evidence > 0.7) * 1),
        )
        return scores.SCORES[kind](*(np.repeat(each, copies, axis=0) for each in pair))

    true, groups = (
        measured(200_000, 1).value,
        np.repeat(np.arange(100), copies) if grouped else None,
    )
    intervals = np.array(
        [scores.interval(kind, measured(100, copies), groups) for _ in range(DRAWS)]
    )
    assert 0.92 < np.mean((intervals[:, 0] <= true) & (true <= intervals[:, 1])) < 0.98
