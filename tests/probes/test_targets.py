"""Any kind of target, and the guards that keep a score honest."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.base import clone
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import layerscope
from layerscope import LayerscopeError, probe_arrays
from layerscope.probes import Linear
from layerscope.splits import folds_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 6)) + 50 * np.eye(6)[0]
X[:, 5] = 7
SIGNAL = X[:, 1:4] + RANDOM.normal(size=(300, 3))
TARGETS = {
    "classes": np.array([5, 20, 100])[SIGNAL.argmax(1)],
    "text": np.where(SIGNAL[:, 0] > 0, "é", "NA"),
    "rare": SIGNAL[:, 0] > 1.8,
    "value": SIGNAL[:, 0] * 1e3,
    "values": SIGNAL * [1, 10, 1e-3],
    "multilabel": (SIGNAL > 0.5).astype(int),
}
CLASSES = TARGETS["classes"]


def probed(y, x=X, **options):
    return probe_arrays(
        {"a": x[:200]}, y[:200], {"a": x[200:]}, y[200:], **{"probes": "linear"} | options
    )


def oracle_scores(name, estimator, x, y):
    if name.startswith("value"):
        return {"r2": metrics.r2_score(y, estimator.predict(x))}
    predicted, chances = estimator.predict(x), estimator.predict_proba(x)
    columns = zip(y.T, predicted.T, strict=True) if y.ndim == 2 else [(y, predicted)]
    return {
        "accuracy": estimator.score(x, y),
        "balanced_accuracy": np.mean([metrics.balanced_accuracy_score(*pair) for pair in columns]),
        "auroc": metrics.roc_auc_score(
            y, chances[:, 1] if chances.shape[1] == 2 else chances, multi_class="ovr"
        ),
    }


@pytest.mark.parametrize("name", TARGETS)
def test_the_saved_estimator_and_a_refitted_one_give_the_tables_scores(name, device, tmp_path):
    y = TARGETS[name]
    for file, content in probed(y, device=device).files().items():
        (tmp_path / file).write_bytes(content)
    profile = layerscope.Profile.load(tmp_path)
    kept = profile.estimator()
    for estimator, tolerance in ((kept, 1e-9), (clone(kept).fit(X[:200], y[:200]), 0.011)):
        for kind, expected in oracle_scores(name, estimator, X[200:], y[200:]).items():
            (low, score, high) = (
                profile.values(f"linear_{kind}{end}")[0] for end in ("_low", "", "_high")
            )
            assert low < score == pytest.approx(expected, abs=tolerance)
            assert score < high


def test_neighbours_predict_values(device):
    y = TARGETS["values"]
    expected = make_pipeline(StandardScaler(), KNeighborsRegressor(10)).fit(X[:200], y[:200])
    found = probed(y, probes="knn", device=device).values("nn_r2")[0]
    assert found == pytest.approx(expected.score(X[200:], y[200:]))


@pytest.mark.parametrize(
    ("name", "leading", "absent"),
    [
        ("classes", "linear_accuracy", "linear_r2"),
        ("rare", "linear_auroc", "nn_r2"),
        ("value", "linear_r2", "nc1"),
        ("multilabel", "linear_auroc", "nn_accuracy"),
    ],
)
def test_each_probe_runs_where_it_applies_and_the_right_score_leads(name, leading, absent):
    profile = probed(TARGETS[name], probes=None)
    assert (profile.metrics[0].name, profile.best_layer) == (leading, "a")
    assert (profile.has("twonn_dimension"), profile.has(absent)) == (True, False)
    assert profile.metrics[0].title in profile.findings[0]
    assert profile.findings[0] in profile._repr_html_()


def test_without_labels_the_other_probes_use_every_row():
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Tanh())
    for profile in (
        probe_arrays({"a": X, "b": X}),
        layerscope.probe(model, torch.tensor(X - 3), layers=["0", "1"]),
    ):
        assert (profile.train_rows, len(profile.samples), profile.best_layer) == (300, 300, None)
        assert profile.has("rankme")
        assert "300 rows, no labels" in str(profile)
        assert "<h4>Similarity" in profile._repr_html_()


def test_without_a_test_split_a_stated_one_is_made():
    model = torch.nn.Identity()
    profile = layerscope.probe(
        model, (torch.tensor(X), CLASSES), probes="knn", max_rows=100, seed=1
    )
    train, test = (
        profile.samples.query("split == @s")["index"].sort_values() for s in ("train", "test")
    )
    assert (len(train), len(test), set(train) & set(test)) == (100, 25, set())
    assert "held out (stratified, seed 1)" in " ".join(profile.notes)
    given = probe_arrays(
        {"output": X[train]}, CLASSES[train], {"output": X[test]}, CLASSES[test], probes="knn"
    )
    pd.testing.assert_frame_equal(profile.table, given.table)


@pytest.mark.parametrize("mark", [-100, -1, "-100"])
def test_unlabelled_rows_are_left_out(mark):
    hidden = np.arange(300) % 4 == 0
    marked = probed(np.where(hidden, mark, CLASSES.astype(type(mark))))
    rest = [{"a": X[part][~hidden[part]]} for part in (np.s_[:200], np.s_[200:])]
    clean = probe_arrays(
        rest[0], CLASSES[~hidden][:150], rest[1], CLASSES[~hidden][150:], probes="linear"
    )
    pd.testing.assert_frame_equal(marked.table, clean.table)
    assert f"50 train row(s) with the label {mark} are taken as unlabelled" in marked.notes[0]
    assert not hidden[marked.samples.query("split == 'train'")["index"]].any()


def test_minus_one_is_a_class_among_signs_if_the_test_rows_have_it():
    signs = np.sign(SIGNAL[:, 0].round()).astype(int)
    assert probed(signs).classes == ["-1", "0", "1"]
    assert probed(np.r_[signs[:200], abs(signs[200:])]).classes == ["0", "1"]


def with_entry(array, row, value):
    array = array.astype(object)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ((SIGNAL[:, 0] * 100).round(), {}, 'task="classification" or task="regression"'),
        (SIGNAL.round(), {}, 'not all 0 or 1.*task="regression"'),
        (with_entry(SIGNAL, (4, 1), np.nan), {}, "train labels, row 4 is missing"),
        (
            with_entry(SIGNAL[:, 0], 207, "n/a"),
            {"task": "regression"},
            "test labels, row 7 is 'n/a'",
        ),
        (np.full(300, 0.5), {}, "the same target"),
        (CLASSES, {"task": "regresion"}, "Did you mean 'regression'"),
        (TARGETS["value"], {"probes": "svm"}, "do not apply to regression: Svm"),
        (CLASSES, {"groups": np.arange(300)}, "300 ids for the 200 train rows"),
        (CLASSES, {"probes": "knn", "control": True}, "needs labels and the linear probe"),
    ],
)
def test_what_cannot_be_read_is_refused(y, options, message):
    with pytest.raises(LayerscopeError, match=message):
        probed(y, **options)


def test_task_settles_whole_numbers_and_one_hot_rows_are_classes():
    assert probed((SIGNAL[:, 0] * 100).round(), task="regression").values("linear_r2")[0] > 0.3
    one_hot = probed(np.eye(3)[SIGNAL.argmax(1)])
    assert list(one_hot.table["value"]) == list(probed(CLASSES).table["value"])


def test_data_frames_are_matched_by_name():
    x, y = pd.DataFrame(X, columns=list("abcdef")), pd.DataFrame(SIGNAL, columns=list("uvw"))
    train, test = (x[:200], y[:200]), (x.iloc[200:, ::-1], y.iloc[200:, ::-1])
    expected = probed(SIGNAL).values("linear_r2")
    arrays = probe_arrays({"a": train[0]}, train[1], {"a": test[0]}, test[1], probes="linear")
    model = layerscope.probe(torch.nn.Identity(), train, test, probes="linear")
    assert [*arrays.values("linear_r2"), *model.values("linear_r2")] == pytest.approx(
        [*expected] * 2
    )
    with pytest.raises(LayerscopeError, match="has the column 'a'"):
        probe_arrays({"a": train[0]}, train[1], {"a": test[0].drop(columns="a")}, test[1])


def patients(seed, count=60, each=10):
    """Each has a look of their own and a random class, so only a leak can predict it."""
    random, ids = np.random.default_rng(seed), np.repeat(np.arange(count), each)
    rows = random.normal(size=(count, 40))[ids] + 0.1 * random.normal(size=(len(ids), 40))
    return rows, random.integers(2, size=count)[ids], np.char.add("patient ", ids.astype(str))


def test_groups_stay_whole_in_the_split_the_folds_and_the_neighbours(device):
    rows, y, ids = patients(2)
    assert probe_arrays({"a": rows}, y, probes="linear").best_layer == "a"
    profile = probe_arrays({"a": rows}, y, groups=ids, probes="linear,boundary", device=device)
    train, test = (profile.samples.query("split == @s") for s in ("train", "test"))
    assert (profile.best_layer, set(ids[train["index"]]) & set(ids[test["index"]])) == (None, set())
    assert (ids[train["index"]] != ids[train["neighbour_index"].astype(int)]).all()
    assert profile.evidence.held_out[0] < 0.7


def test_a_models_groups_follow_the_rows_that_are_sampled():
    rows, y, ids = patients(1)
    profile = layerscope.probe(
        torch.nn.Identity(), (torch.tensor(rows), y), groups=list(ids), max_rows=200, probes="knn"
    )
    train, test = (
        set(ids[profile.samples.query("split == @s")["index"]]) for s in ("train", "test")
    )
    assert (len(train) > len(test) > 5, train & test) == (True, set())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(2, 80), st.integers(1, 30), st.integers(1, 6), st.integers(0, 99))
def test_folds_are_never_empty_and_never_divide_a_group(rows, groups, classes, seed):
    random = np.random.default_rng(seed)
    labels, ids = random.integers(classes, size=rows), random.integers(groups, size=rows)
    folds = folds_of(labels, ids, 5, seed)
    assert len(set(zip(ids, folds, strict=True))) == len(set(ids))
    assert np.bincount(folds).all()
    sizes = np.bincount(labels * 5 + folds_of(labels, None, 5, seed), minlength=5 * classes)
    assert np.ptp(sizes.reshape(-1, 5), axis=1).max() <= 1


@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_copied_test_rows_are_counted_and_left_out_of_the_findings(rounding, device):
    rows, y = RANDOM.normal(size=(300, 64)), RANDOM.integers(3, size=300)
    rows[200:260], y[200:260] = rows[:60] * (1 + rounding), y[:60]
    profile = probed(y, rows, probes="knn", device=device)
    assert profile.notes[0].startswith("60 of the 100 test rows equal a training row")
    assert (profile.values("nn_accuracy")[0] > 0.6, profile.best_layer) == (True, None)
    assert profile.evidence.scores[0] == pytest.approx(
        (100 * profile.values("nn_accuracy")[0] - 60) / 40
    )


def test_rows_that_differ_in_any_layer_are_no_copies():
    layers = {
        "dead": np.zeros((300, 20)),
        "outlier": np.r_[X[:1] * 1e12, X[1:]],
        "narrow": X[:, :1],
    }
    assert [
        note for note in probe_arrays(layers, CLASSES, probes="knn").notes if "equal" in note
    ] == []


def test_a_probe_that_can_memorise_the_types_of_rows_is_not_selective(device):
    types = np.arange(600) % 30
    layers = {"identity": np.eye(30)[types], "class only": np.eye(3)[types % 3]}
    profile = probe_arrays(layers, types % 3, probes=[Linear(c=100)], control=True, device=device)
    memorised, guessed = profile.values("linear_control_accuracy")
    assert (memorised, guessed < 0.7) == (1, True)
    assert list(profile.curve("linear_selectivity")) == [0, 1 - guessed]


def test_wrong_labels_of_both_splits_come_first_with_the_right_suggestion():
    truth = np.array(["cat", "dog", "fox"])[np.arange(300) % 3]
    labels, rows = truth.copy(), X + 6 * np.eye(6)[1 + np.arange(300) % 3]
    labels[[3, 9, 210]] = "fox"
    samples = probed(labels, rows).samples
    wrong = pd.concat([samples.query("split == 'train'")[:2], samples.query("split == 'test'")[:1]])
    assert (sorted(wrong["index"]), set(wrong["suggested_label"])) == ([3, 9, 10], {"cat"})
    assert samples["label_doubt"].between(0, 1).all()


def test_a_small_sample_of_many_classes_is_still_classes():
    data = torch.tensor(X), np.arange(300) % 30
    assert len(layerscope.probe(torch.nn.Identity(), data, max_rows=40, probes="knn").classes) == 30
