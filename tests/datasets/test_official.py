import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerscope import LayerscopeError
from layerscope.datasets.catalogue import CIFAR10_BATCHES, IDX_FILES, PUBLISHED
from layerscope.datasets.official import load_built_in, recognise
from layerscope.splits import stratified_split
from tests.servers import HOST, free_port

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(256, size=(8, 28, 28), dtype=np.uint8)
PHOTOS = RANDOM.integers(256, size=(12, 3, 32, 32), dtype=np.uint8)
LABELS = RANDOM.integers(10, size=12).tolist()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def idx_files(name="mnist", zipped=False):
    labels = np.array(PUBLISHED[name].first_labels, np.uint8)
    files = dict(zip(IDX_FILES, map(idx, (DIGITS, labels, DIGITS[:3], labels[:3])), strict=True))
    return {f"{key}.gz": gzip.compress(v) for key, v in files.items()} if zipped else files


def cifar_binary():
    records = [
        bytes([label]) + photo.tobytes() for label, photo in zip(LABELS, PHOTOS, strict=True)
    ]
    return {f"{n}.bin": b"".join(records[2 * i : 2 * i + 2]) for i, n in enumerate(CIFAR10_BATCHES)}


def cifar_python(order="C"):
    def batch(rows):
        data = np.asarray(PHOTOS[rows].reshape(2, -1), order=order)
        content = {
            "batch_label": "x",
            "labels": LABELS[rows],
            "data": data,
            "filenames": ["a", "b"],
        }
        return pickle.dumps(content, protocol=2)

    return {name: batch(slice(2 * i, 2 * i + 2)) for i, name in enumerate(CIFAR10_BATCHES)}


def cifar_archive():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for name, content in cifar_binary().items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return {"cifar-10-binary.tar.gz": file.getvalue()}


def test_mnist5k_is_split_evenly_though_it_ships_sorted(tmp_path):
    digits = load_built_in("mnist5k", None, tmp_path)
    assert np.bincount(digits.train_labels).tolist() == [400] * 10
    assert np.bincount(digits.test_labels).tolist() == [100] * 10
    assert not digits.flips
    assert not {*map(bytes, digits.train_images)} & {*map(bytes, digits.test_images)}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("inside", ["", "MNIST/raw"])
def test_idx_layouts(tmp_path, zipped, inside):
    write(tmp_path / inside, idx_files(zipped=zipped))
    assert recognise(tmp_path) == "mnist"
    digits = load_built_in("mnist", tmp_path, tmp_path)
    assert np.array_equal(digits.train_images[:, 0], DIGITS)
    assert (digits.name, digits.test_labels.tolist()) == ("mnist-subset", [5, 0, 4])


def test_fashion_is_never_taken_for_digits(tmp_path):
    write(tmp_path, idx_files("fashion-mnist"))
    assert recognise(tmp_path) == "fashion-mnist"
    with pytest.raises(LayerscopeError, match="holds fashion-mnist, not mnist"):
        load_built_in("mnist", tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("inside", "files"),
    [
        ("", cifar_binary),
        ("cifar-10-batches-bin", cifar_binary),
        ("cifar-10-batches-py", cifar_python),
        ("cifar-10-batches-py", partial(cifar_python, "F")),
        ("", cifar_archive),
    ],
)
def test_cifar_layouts(tmp_path, inside, files):
    write(tmp_path / inside, files())
    assert recognise(tmp_path) == "cifar10"
    photos = load_built_in("cifar10", tmp_path, tmp_path)
    assert np.array_equal(np.concatenate([photos.train_images, photos.test_images]), PHOTOS)
    assert [*photos.train_labels, *photos.test_labels] == LABELS
    assert photos.flips


def test_cifar100_takes_the_fine_label(tmp_path):
    record = bytes([3, 99]) + PHOTOS[0].tobytes()
    write(tmp_path, {"train.bin": record, "test.bin": record})
    photos = load_built_in("cifar100", tmp_path, tmp_path)
    assert (photos.name, photos.classes[photos.train_labels[0]]) == ("cifar100-subset", "worm")


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("mnist", idx_files),
        ("mnist", partial(idx_files, zipped=True)),
        ("cifar10", cifar_binary),
        ("cifar10", cifar_python),
        ("cifar10", cifar_archive),
    ],
)
def test_a_truncated_or_missing_file_is_named(tmp_path, name, files):
    first = write(tmp_path, files()) / next(iter(files()))
    first.write_bytes(first.read_bytes()[: first.stat().st_size // 2])
    with pytest.raises(LayerscopeError, match=f"{first.name} is truncated"):
        load_built_in(name, tmp_path, tmp_path)
    first.unlink()
    with pytest.raises(LayerscopeError, match=r"is missing|does not hold"):
        load_built_in(name, tmp_path, tmp_path)


@pytest.fixture
def site(tmp_path):
    """A folder that is served on loopback, and its address."""
    folder = write(tmp_path / "site", {})
    with HTTPServer((HOST, 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://{HOST}:{server.server_port}/"
        server.shutdown()


def test_mnist_comes_from_the_mirror_that_works_and_only_once(site, tmp_path, monkeypatch):
    from torchvision.datasets import MNIST

    folder, address = site
    write(folder, files := idx_files(zipped=True))
    monkeypatch.setattr(MNIST, "mirrors", [f"http://{HOST}:{free_port()}/", address])
    sums = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
    monkeypatch.setattr(MNIST, "resources", sums)
    for _ in range(2):
        digits = load_built_in("mnist", None, tmp_path / "downloads")
        assert np.array_equal(digits.train_images[:, 0], DIGITS)
        monkeypatch.setattr(MNIST, "mirrors", [f"{address}gone/"])


def test_a_download_is_kept_only_with_the_right_checksum(site, tmp_path, monkeypatch):
    folder, address = site
    ((name, content),) = cifar_archive().items()
    checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
    local = replace(PUBLISHED["cifar10"], archive_url=address + name, archive_checksum=checksum)
    monkeypatch.setitem(PUBLISHED, "cifar10", local)
    downloads = tmp_path / "downloads"
    write(folder, {name: content[:-9]})
    with pytest.raises(LayerscopeError, match=f"checksum is wrong.*Put {name} in .*`path`"):
        load_built_in("cifar10", None, downloads)
    assert not list((downloads / "cifar10").iterdir())
    write(folder, {name: content})
    assert np.array_equal(load_built_in("cifar10", None, downloads).test_images, PHOTOS[10:])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0.3, 0.9), st.integers(0, 9))
def test_a_split_is_a_partition_with_the_classes_in_proportion(sizes, share, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    front, rest = stratified_split(labels, [count := round(share * len(labels))], seed)
    assert sorted([*front, *rest]) == list(range(len(labels)))
    expected = np.array(sizes) * count / len(labels)
    slack = 1 + len(sizes) * np.array(sizes) / len(labels)
    assert (abs(np.bincount(labels[front], minlength=len(sizes)) - expected) <= slack).all()
