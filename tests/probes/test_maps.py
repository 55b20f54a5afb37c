from pathlib import Path

import numpy as np
import pytest
from sklearn.manifold import trustworthiness
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import NearestNeighbors

import layerscope
from layerscope.probes import maps
from layerscope.reports.maps import MapView

LABELS = np.repeat([0, 1, 2, 3], [120, 60, 60, 60])
NOISE = np.random.default_rng(0).normal(size=(len(LABELS), 8))
LAYERS = {f"gap {gap}": NOISE + gap * np.eye(8)[LABELS] for gap in (0, 2, 8, 8.1)}


@pytest.fixture(scope="module")
def profile():
    return layerscope.probe_arrays(LAYERS, LABELS, probes=["linear"])


def standardised(profile, layer):
    train = LAYERS[layer][profile.samples.query("split == 'train'")["index"]]
    return LAYERS[layer][profile.map(layer)["index"]] / train.std(axis=0)


def neighbours(rows, count):
    return NearestNeighbors(n_neighbors=count).fit(rows).kneighbors(return_distance=False)


@pytest.mark.parametrize(("at", "layer"), list(enumerate(LAYERS)))
def test_the_neighbours_are_true_and_the_stated_faithfulness_is_measured(profile, at, layer):
    rows, points = standardised(profile, layer), profile.map(layer)[["x", "y"]].to_numpy()
    np.testing.assert_array_equal(profile.arrays["map/neighbours"][at], neighbours(rows, 5))
    pairs = zip(neighbours(rows, 10), neighbours(points, 10), strict=True)
    kept = np.mean([len({*true} & {*mapped}) / 10 for true, mapped in pairs])
    assert profile.arrays["map/kept"][at] == pytest.approx(kept, abs=1e-3)
    assert trustworthiness(rows, points, n_neighbors=10) > 0.85


def test_classes_draw_apart_and_like_layers_get_like_maps(profile):
    points, labels = profile.arrays["map/points"], profile.map("gap 0")["label"].to_numpy()
    agree = [np.mean(labels[neighbours(each, 1)[:, 0]] == labels) for each in points]
    assert agree[0] < 0.4 < 0.95 < agree[2]
    named = [sorted(labels[MapView(profile).named_rows(at)]) for at in (0, 2)]
    assert named == [[], ["0", "1", "2", "3"]]
    # Unrelated maps differ by about 1.
    assert np.linalg.norm(points[3] - points[2], axis=1).mean() < 0.25


def test_predictions_and_class_scores_are_those_of_the_fitted_probe(profile):
    test = profile.map("gap 2").query("split == 'test'")
    truth, predicted = (
        LABELS[test["index"]],
        profile.estimator("gap 2").predict(LAYERS["gap 2"][test["index"]]),
    )
    np.testing.assert_array_equal(profile.arrays["map/predicted"][1, test.index], predicted)
    counts = confusion_matrix(truth, predicted)
    np.testing.assert_array_equal(profile.arrays["classes/right"][1], np.diag(counts))
    np.testing.assert_array_equal(profile.arrays["classes/rows"], counts.sum(axis=1))
    np.fill_diagonal(counts, 0)
    true, taken, times = profile.arrays["classes/confusions"][1].T
    assert list(times) == list(counts[true, taken]) == sorted(counts.flat, reverse=True)[:6]


@pytest.mark.parametrize(
    ("enough", "splits"), [(50, {"test": 60}), (70, {"test": 60, "train": 40})]
)
def test_the_sample_is_stratified_and_takes_test_rows_first(monkeypatch, enough, splits):
    monkeypatch.setattr(maps, "MOST_ROWS", 100)
    monkeypatch.setattr(maps, "ENOUGH_TEST_ROWS", enough)
    rows = layerscope.probe_arrays({"a": NOISE}, LABELS, probes=["knn"]).map("a")
    assert dict(rows["split"].value_counts()) == splits
    assert list(rows["label"].value_counts(normalize=True)) == pytest.approx([0.4, 0.2, 0.2, 0.2])


def test_maps_are_seeded_change_no_value_and_can_be_turned_off(profile, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    again, without = (
        layerscope.probe_arrays(LAYERS, LABELS, probes=["linear"], maps=on) for on in (True, False)
    )
    assert again.files()["arrays.safetensors"] == profile.files()["arrays.safetensors"]
    assert without.table.equals(profile.table)
    with pytest.raises(layerscope.LayerscopeError, match="holds no maps"):
        without.map("gap 0")


@pytest.mark.parametrize(
    ("labels", "colourings"),
    [
        (LABELS, "class, prediction, mistakes, boundary, label doubt"),
        (NOISE[:, :2], "target, prediction"),
        ((NOISE[:, :3] > 0).astype(int), "labels"),
        (None, "nothing"),
    ],
)
def test_any_target_and_degenerate_layers_get_maps(labels, colourings):
    layers = {"flat": 0 * NOISE, "two piles": LABELS[:, None] == 0, "copies": NOISE[:, :1].round()}
    layers["huge"] = NOISE * 1e20 * (np.arange(len(NOISE)) == 7)[:, None] + NOISE
    view = MapView(layerscope.probe_arrays(layers, labels, probes=["linear", "dimension"]))
    points = view.profile.arrays["map/points"]
    assert np.abs(points).max() <= 1
    assert [len(np.unique(each, axis=0)) for each in points[:2]] == [1, 2]
    assert "exact copies" in view.faithfulness(0)
    assert ", ".join(each.name for each in view.colourings) == colourings
    assert all(each.codes.max() < len(each.keys) for each in view.colourings)


def test_the_stored_sample_of_format_2_has_its_maps_images_and_texts():
    view = MapView(layerscope.Profile.load(Path(__file__).parents[1] / "formats/v2-profile"))
    data = view.data()
    assert data["texts"] == [f"Row {index}" for index in view.profile.map("2")["index"]]
    assert data["sheet"].startswith("data:image/jpeg;base64,/9j/")
    assert len(data["labels"]) == 40
