import tracemalloc

import numpy as np
import pytest

from layerscope import LayerscopeError
from layerscope.feature_files import Features, read_features, write_features

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
LABELS = np.array(["a", "b", "a", "b"])
WHOLE = {"train/x": ROWS, "test/x": ROWS, "train_labels": LABELS, "test_labels": LABELS}


def test_layers_keep_their_names_and_order(tmp_path):
    layers = {"z": ROWS, "blocks/0.relu#2": -ROWS, "é.npy": ROWS + 1}
    write_features(tmp_path / "f.npz", Features(layers, LABELS, layers, LABELS))
    features = read_features(tmp_path / "f.npz")
    assert list(features.train) == list(features.test) == list(layers)
    np.testing.assert_equal(dict(features.test), layers)
    with np.load(tmp_path / "f.npz") as plain:
        np.testing.assert_array_equal(plain["train/z"], ROWS)


def test_equal_content_gives_equal_bytes(tmp_path):
    write_features(tmp_path / "a.npz", Features({"x": ROWS}, LABELS, {"x": ROWS}, LABELS))
    other = {"x": np.asfortranarray(ROWS)}
    write_features(tmp_path / "b.npz", Features(other, LABELS.astype("U9"), other, list(LABELS)))
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


def test_one_layer_is_in_memory_at_a_time(tmp_path):
    layer = np.ones((4, 200_000), np.float32)
    layers = dict.fromkeys("abcdef", layer)
    write_features(tmp_path / "f.npz", Features(layers, LABELS, layers, LABELS))
    tracemalloc.start()
    features = read_features(tmp_path / "f.npz")
    total = sum(features.train[name].sum() for name in features.train)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 6 * layer.size
    assert peak < 2 * layer.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test_labels": None}, "has no test_labels"),
        ({"test/x": None}, "has no test/x"),
        ({"train/x": None, "test/x": None}, "has no layers"),
        ({"train/x": ROWS.astype(object)}, "'train/x' in .* pickles are never loaded"),
        ({"format": 99}, "Upgrade"),
    ],
)
def test_a_bad_file_is_named(change, message, tmp_path):
    arrays = {name: array for name, array in (WHOLE | change).items() if array is not None}
    np.savez(tmp_path / "f.npz", **arrays)
    with pytest.raises(LayerscopeError, match=message) as raised:
        dict(read_features(tmp_path / "f.npz").train)
    assert "f.npz" in str(raised.value)


def test_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "f.npz"
    with pytest.raises(LayerscopeError, match=r"no file .*f\.npz"):
        read_features(path)
    np.savez(path, **WHOLE)
    whole = path.read_bytes()
    for damaged in (whole[:-30], whole.replace(ROWS.tobytes(), (ROWS + 1).tobytes())):
        path.write_bytes(damaged)
        with pytest.raises(LayerscopeError, match=r"f\.npz is damaged"):
            dict(read_features(path).train)
