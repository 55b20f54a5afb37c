import pytest

from layerscope.project.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "kept", tmp_path / "output")
    for name in "ab":
        store.make(name, lambda folder, name=name: fill(folder, name))
    return store


def fill(folder, text):
    (folder / "value").write_text(text * 10)
    (folder / "provenance.json").write_text("{}")


def test_a_result_is_made_once_and_an_interrupted_one_keeps_only_its_checkpoints(store):
    store.make("a", pytest.fail)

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
    store.publish("ab", {})
    colleague = Store(tmp_path / "their store", store.output)
    colleague.publish("b", {})
    assert sorted(path.name for path in store.output.iterdir()) == ["b", "index.json"]
    assert (colleague.find("a") / "value").read_text() == "a" * 10


@pytest.mark.parametrize("damage", ["value", "manifest.json"])
def test_a_half_copied_result_is_replaced(store, damage):
    store.publish("a", {})
    path = store.output / "a" / damage
    whole = path.read_bytes()
    path.write_bytes(whole[:5])
    assert store.find("a") == store.kept / "a"
    store.publish("a", {})
    assert path.read_bytes() == whole
