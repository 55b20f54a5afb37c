from pathlib import Path

import pytest

from layerscope.pipeline.store import Store

A, B = "a" * 16, "b" * 16


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "kept", tmp_path / "output")
    for name in (A, B):
        store.make(name, lambda folder, name=name: fill(folder, name))
    return store


def fill(folder, text):
    (folder / "value").write_text(text[0] * 10)
    (folder / "features.npz").write_text(text)
    (folder / "provenance.json").write_text("{}")


def test_a_result_is_made_once_and_an_interrupted_one_keeps_only_its_checkpoints(store):
    store.make(A, pytest.fail)

    def interrupted(folder):
        (folder / "half").touch()
        (store.work("c") / "checkpoint").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.make("c", interrupted)
    assert store.find("c") is None
    assert (store.work("c") / "checkpoint").exists()
    store.make("c", lambda folder: fill(folder, "c"))
    assert not (store.find("c") / "half").exists()
    assert not store.work("c").exists()


def test_a_pulled_result_is_kept_when_it_leaves_the_output(store, tmp_path):
    store.publish([A, B], {})
    colleague = Store(tmp_path / "their store", store.output)
    colleague.publish([B], {})
    assert sorted(path.name for path in store.output.iterdir()) == [B, "index.json"]
    assert (colleague.find(A) / "value").read_text() == "a" * 10


@pytest.mark.parametrize("keeps_its_size", [False, True])
@pytest.mark.parametrize("damaged", ["value", "manifest.json"])
def test_a_damaged_result_is_healed(store, damaged, keeps_its_size):
    store.publish([A], {})
    path = store.output / A / damaged
    whole = path.read_bytes()
    path.write_bytes(whole[:5].ljust(len(whole) * keeps_its_size, b"\0"))
    assert store.damaged() == [A]
    store.publish([A], {})
    assert (path.read_bytes(), store.damaged()) == (whole, [])


def test_features_are_held_once_wherever_they_are(store, tmp_path):
    for wanted in ([A], [B], [A, B], []):
        store.publish(wanted, {})
        assert sorted(path.read_text() for path in tmp_path.rglob("features.npz")) == [A, B]


def test_files_that_the_store_did_not_write_stay(store):
    store.publish([A], {})
    own = [store.output / name for name in ("notes.txt", f"{A}/notes.txt", "mine/value")]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    store.publish([], {})
    assert set(filter(Path.is_file, store.output.rglob("*"))) == {*own, store.output / "index.json"}
