import subprocess
import sys
import weakref
from collections import UserDict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.numerics import backend as backends
from layerscope.probes import rows as row_checks
from layerscope.probes import study
from layerscope.probes.choosing import BUILT_IN, DEFAULT_PROBES, probe_list
from layerscope.profile import Profile
from tests.numerics.awkward import awkward
from tests.numerics.stand_in import DeviceArray
from tests.probes.running import probe, run_probes, value

TRAIN, LABELS, TEST, TRUTH = awkward("plain", rows=60, test_rows=30)


def features(train=TRAIN, labels=LABELS, test=TEST, truth=TRUTH):
    return Features({"only": train}, labels, {"only": test}, truth)


def with_value(rows, value):
    rows = rows.copy()
    rows[4, 2] = value
    return rows


def test_names():
    assert set(BUILT_IN) - set(DEFAULT_PROBES) == {"svm", "kpca"}
    assert probe_list("knn, svm,knn") == ["knn", "svm"]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (features(train=with_value(TRAIN, np.nan)), {}, r"'only' \(train\) has NaN.*row 4"),
        (features(test=with_value(TEST, -np.inf)), {}, r"'only' \(test\) has NaN or infinite"),
        (features(test=with_value(TEST, 1e200)), {}, "values beyond"),
        (features(train=TRAIN[:-1]), {}, "'only'.* 59 rows, but there are 60"),
        (features(test=TEST[:, 1:]), {}, "6 features in the training rows and 5"),
        (features(train=TRAIN[:, :0]), {}, "holds no features"),
        (features(train=TRAIN.astype(str)), {}, "real numbers"),
        (features(train=[[1, 2], [3]]), {}, "one shape"),
        (features(labels=["cat"] * 60), {}, "single class, 'cat'"),
        (features(labels=np.eye(3)[LABELS]), {}, "number of columns"),
        (features(labels=np.arange(60)), {}, "classes or measurements"),
        (features(labels=["a", None, "b"] * 20), {}, "train labels, row 1 is missing"),
        (features(truth=TRUTH + 10), {}, "No test label occurs"),
        (features(test=TEST[:0], truth=[]), {}, r"\(test\) has shape \(0, 6\)"),
        (features()._replace(test={"other": TEST}), {}, "test features lack.*'only'"),
        (features()._replace(train=TRAIN), {}, "must be a mapping"),
        (features()._replace(train={}), {}, "no layers"),
        (features(), {"probes": ["kmn"]}, "Did you mean 'knn'"),
        (features(), {"probes": []}, "No probe"),
        (features(), {"max_rows": 0}, "max_rows"),
        (features(), {"seed": -1}, "seed"),
        (features(), {"svm_c": "best", "probes": "svm"}, "svm_c"),
        (features(train=np.broadcast_to(0.0, (60, 10**7))), {}, "limit is 2,000,000"),
    ],
)
def test_bad_input_is_refused_with_its_cause(given, options, message):
    with pytest.raises(LayerscopeError, match=message):
        run_probes(given, **options)


def test_size_limits_apply_to_the_sample(monkeypatch):
    monkeypatch.setattr(row_checks, "MAX_ROWS", 50)
    with pytest.raises(LayerscopeError, match="Set max_rows"):
        run_probes(features())
    assert run_probes(features(), probes="knn", max_rows=50).train_rows == 50
    monkeypatch.setattr(backends.Backend, "memory_bytes", lambda _: 100)
    with pytest.raises(LayerscopeError, match="Probing it takes about"):
        run_probes(features(), max_rows=50)


@pytest.mark.parametrize(
    "names", [["NA", "b", "é"], [-5, 10, 700], [b"a", b"b", b"c"], [1.0, 2.0, 9.0]]
)
def test_labels_of_any_type_give_the_same_numbers(names):
    plain = run_probes(features())
    named = run_probes(
        features(labels=[names[i] for i in LABELS], truth=np.array(names)[TRUTH, None])
    )
    np.testing.assert_array_equal(named.table["value"], plain.table["value"])
    assert named.classes in (
        ["NA", "b", "é"],
        ["-5", "10", "700"],
        ["a", "b", "c"],
        ["1", "2", "9"],
    )


def test_classes_missing_from_one_split_are_noted():
    results = run_probes(features(truth=np.where(TRUTH == 2, 7, TRUTH)), probes="knn")
    assert value(results, "nn_accuracy") <= 2 / 3
    assert results.notes[0].startswith("10 test row(s) count as errors")
    assert results.notes[1] == "No test row has these classes: '2'."


def test_arrays_of_any_form_give_the_same_numbers(tmp_path):
    torch = pytest.importorskip("torch")
    train, test = (np.round(rows * 4) / 4 for rows in (TRAIN, TEST))
    np.save(tmp_path / "train.npy", train.astype(np.float32))
    forms = [
        np.load(tmp_path / "train.npy", mmap_mode="r"),
        train.astype(np.float16).reshape(60, 2, 3),
        np.asfortranarray(train.astype(">f4")),
        torch.tensor(train, dtype=torch.bfloat16, requires_grad=True),
    ]
    test = test.astype(np.float32)
    expected = run_probes(features(train.astype(np.float32), test=test)).table
    for form in forms:
        found = run_probes(features(form, torch.tensor(LABELS), test, list(torch.tensor(TRUTH))))
        pd.testing.assert_frame_equal(found.table, expected)


def test_device_arrays_never_visit_the_host(stand_in, monkeypatch):
    fetched, get = [], DeviceArray.get
    monkeypatch.setattr(DeviceArray, "get", lambda array: fetched.append(array.shape) or get(array))
    given = features(stand_in.asarray(TRAIN), test=stand_in.asarray(TEST))
    results = run_probes(given, device="cuda", max_rows=50, maps=True)
    assert not {(60, 6), (50, 6), (30, 6)} & set(fetched)
    assert (results.provenance["device"], results.provenance["backend"]) == ("cuda", "cupy")
    assert results.provenance["peak_gpu_memory_bytes"] > 0


def test_lazy_layers_are_not_kept():
    loaded, most = [], 0

    class Lazy(UserDict):
        def __getitem__(self, name):
            nonlocal most
            most = max(most, sum(reference() is not None for reference in loaded))
            rows = self.data[name].copy()
            loaded.append(weakref.ref(rows))
            return rows

    train, test = (Lazy(dict.fromkeys("abcdefgh", rows)) for rows in (TRAIN, TEST))
    assert len(run_probes(Features(train, LABELS, test, TRUTH)).layers) == 8
    assert most <= 3


def test_samples_keep_the_users_indices_under_max_rows():
    results = run_probes(features(), max_rows=21, seed=3)
    train = results.samples.query("split == 'train'")
    assert train["label"].value_counts().tolist() == [7, 7, 7]
    assert "21 of the 60 train rows" in results.notes[0]
    deviation = TRAIN[train["index"]].std(axis=0)
    for row in results.samples.itertuples():
        rows, labels = (TRAIN, LABELS) if row.split == "train" else (TEST, TRUTH)
        step = (rows[row.index] - TRAIN[row.neighbour_index]) / deviation
        assert row.neighbour_distance == pytest.approx(np.linalg.norm(step))
        assert (row.label, row.neighbour_label) == (
            str(labels[row.index]),
            str(LABELS[row.neighbour_index]),
        )


@pytest.mark.parametrize("rows", [2, 50])
@pytest.mark.parametrize("level", [0.0, 0.1])
@pytest.mark.filterwarnings("error")
def test_a_dead_layer_has_a_reason_for_every_gap(device, level, rows):
    dead, labels = np.full((rows, 3), level), np.arange(rows) % 2
    results = probe(BUILT_IN, device, dead, labels, dead, labels, svm_c="auto")
    gaps = results.table[results.table["value"].isna()]
    assert set(gaps["metric"]) == set(results.undefined["only"])
    assert {value(results, f"{name}_accuracy") for name in ("nn", "svm", "linear")} == {0.5}


def test_results_repeat_exactly_on_any_number_of_threads(monkeypatch, tmp_path):
    given = features(*awkward("duplicates", rows=1200, test_rows=100))
    monkeypatch.setattr(backends, "CPU_BLOCK_BYTES", 50_000)
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(backends, "thread_limit", lambda threads=threads: threads)
        found.append(run_probes(given, probes=[*DEFAULT_PROBES, "svm"], device="cpu"))
    found[1].save(tmp_path)
    again = Profile.load(tmp_path)
    pd.testing.assert_frame_equal(again.table, found[0].table, check_exact=True)
    pd.testing.assert_frame_equal(again.samples, found[0].samples, check_exact=True)


def test_one_search_per_split_serves_all_probes(monkeypatch):
    searches, nearest = [], study.nearest
    monkeypatch.setattr(study, "nearest", lambda *given: searches.append(given) or nearest(*given))
    run_probes(features(), probes="knn,boundary,dimension,depth")
    assert len(searches) == 2


def test_probes_import_no_framework():
    script = """
import sys
import layerscope.probes
assert not {"numba", "pandas"} & set(sys.modules)
from layerscope.probes.choosing import BUILT_IN
rows, labels = {"a": [[0.0], [1.0], [3.0], [7.0]]}, [0, 0, 1, 1]
layerscope.probe_arrays(rows, labels, rows, labels, probes=BUILT_IN)
print(sorted({"torch", "mlflow", "sklearn"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_probe_is_in_the_manual(name):
    assert f"### `{name}`" in (Path(__file__).parents[2] / "docs" / "probes.md").read_text(
        encoding="utf-8"
    )
