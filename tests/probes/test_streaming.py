"""A large layer stays in its file, and gives the answers of one that is held."""

import tracemalloc
import zipfile

import numpy as np
import pytest

from layerscope import LayerscopeError, compare, feature_files
from layerscope.benchmarks.inputs import synthetic_features
from layerscope.feature_files import Features, mapped, read_features, write_features
from layerscope.numerics import backend as backends
from layerscope.numerics import lazy
from layerscope.probes.choosing import BUILT_IN
from tests.probes.running import run_probes

STREAMING = [name for name, probe in BUILT_IN.items() if probe.streams]
ROWS = np.arange(600, dtype="float32").reshape(200, 3)


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(lazy, "HELD_BYTES", 0)
    monkeypatch.setattr(feature_files, "MAPPED_BYTES", 0)


def stored(tmp_path, features):
    write_features(tmp_path / "f.npz", features)
    return read_features(tmp_path / "f.npz")


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.asarray, {}),
        (np.float16, {"max_rows": 150, "control": True}),
        (lambda rows: rows.astype(">f8").reshape(-1, 2, 6), {"task": "regression"}),
    ],
)
def test_streamed_answers_equal_held_ones(form, options, tmp_path, monkeypatch, request):
    monkeypatch.setattr(backends, "CPU_BLOCK_BYTES", 5000)
    layers, labels, *_ = synthetic_features(700, 0, 12, 3, layers=2)
    layers["layer0"][:, 3] = 7
    features = Features({name: form(rows) for name, rows in layers.items()}, labels)
    held = run_probes(features, device="cpu", maps=False, **options)
    request.getfixturevalue("all_is_large")
    streamed = run_probes(stored(tmp_path, features), device="cpu", maps=False, **options)
    assert streamed.table["metric"].tolist() == held.table["metric"].tolist()
    np.testing.assert_allclose(streamed.table["value"], held.table["value"], rtol=1e-12)


@pytest.mark.usefixtures("all_is_large")
@pytest.mark.parametrize(
    "options",
    [
        {"probes": STREAMING, "linear_c": 1e-4},
        {"probes": ["linear"], "task": "regression"},
        {"max_rows": 300},
    ],
)
def test_a_layer_is_never_copied_whole(options, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(backends, "CPU_BLOCK_BYTES", 2**18)
    layers, labels, *_ = synthetic_features(20_000, 0, 256, 10)
    run_probes(synthetic_features(300, 50, 8, 3), device="cpu", maps=False, **options)
    features = stored(tmp_path, Features(layers, labels))
    tracemalloc.start()
    run_probes(features, device="cpu", maps=False, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * layers["layer0"].nbytes


@pytest.mark.usefixtures("all_is_large")
def test_the_size_refusal_follows_the_probes(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    features = synthetic_features(1000, 200, 128, 3)
    monkeypatch.setattr(backends.Backend, "memory_bytes", lambda _: 1_800_000)
    with pytest.raises(LayerscopeError, match="collapse and cka would fit"):
        run_probes(features, device="cpu")
    assert run_probes(features, device="cpu", probes="collapse", maps=False).has("nc1")
    assert compare(features.train, features.train, device="cpu").iloc[0, 0] == pytest.approx(1)


@pytest.mark.usefixtures("all_is_large")
def test_a_bad_value_is_found_by_its_row_in_the_file(tmp_path):
    rows = ROWS.copy()
    rows[150:, 1] = np.nan
    with pytest.raises(LayerscopeError, match=r"NaN .* first in row 15\d"):
        run_probes(stored(tmp_path, Features({"x": rows}, np.arange(200) % 2)), device="cpu")


@pytest.mark.usefixtures("all_is_large")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_numpys_own_files_are_mapped_or_read(save, order, tmp_path):
    save(tmp_path / "f.npz", **{"train/x": np.asarray(ROWS, order=order)})
    rows = mapped(read_features(tmp_path / "f.npz").train, "x")
    np.testing.assert_array_equal(rows, ROWS)
    assert isinstance(rows.base, np.memmap) == (save is np.savez)


@pytest.mark.usefixtures("all_is_large")
def test_written_layers_are_aligned_whatever_their_names(tmp_path):
    layers = stored(tmp_path, Features(dict.fromkeys(["a", "ab", "é/c", "abcde"], ROWS))).train
    assert [mapped(layers, name).ctypes.data % 64 for name in layers] == [0] * 4


@pytest.mark.usefixtures("all_is_large")
def test_damage_is_caught_before_a_layer_is_mapped(tmp_path):
    path, layers = tmp_path / "f.npz", stored(tmp_path, Features({"x": ROWS})).train
    mapped(layers, "x")
    path.with_name("new").write_bytes(path.read_bytes().replace(ROWS[99].tobytes(), bytes(12)))
    path.with_name("new").replace(path)
    for _ in range(2):
        with pytest.raises(LayerscopeError, match="is damaged"):
            mapped(layers, "x")


@pytest.mark.usefixtures("all_is_large")
def test_a_short_member_and_a_pickle_are_not_mapped(tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    np.savez(tmp_path / "f.npz", **{"train/objects": ROWS.astype(object)})
    with zipfile.ZipFile(tmp_path / "f.npz", "a") as archive:
        archive.writestr("train/short.npy", (tmp_path / "x.npy").read_bytes()[:-8])
    for name, message in {"short": "is damaged", "objects": "pickles are never loaded"}.items():
        with pytest.raises(LayerscopeError, match=message):
            mapped(read_features(tmp_path / "f.npz").train, name)
