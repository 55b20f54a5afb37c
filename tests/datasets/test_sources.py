"""Users' own data, as they have it."""

import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from layerscope import LayerscopeError
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.images import read_image
from layerscope.datasets.sources import as_image_set, open_source
from layerscope.options import Options


def load(source, **options):
    opened = open_source(str(source), downloads=source.parent / "downloads", **options)
    print(*opened.notes, sep="\n", file=sys.stderr)
    return as_image_set(opened)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def class_folders(folder, counts, mode="RGB"):
    """Each image is filled with a number of its own."""
    names = [name for name, count in counts.items() for _ in range(count)]
    for number, name in enumerate(names):
        save(Image.new("L", (8, 6), number).convert(mode), folder / name / f"{number}.png")
    return folder


def test_a_seeded_stratified_split_is_made_and_announced(tmp_path, capsys):
    class_folders(tmp_path, {"cat": 20, "dog": 10, "lone": 1})
    images = load(tmp_path)
    assert "6 of its 31 rows were held out (stratified, seed 0)" in capsys.readouterr().err
    assert images.classes == ["cat", "dog", "lone"]
    assert np.bincount(images.train_labels).tolist() == [16, 8, 1]
    assert images.train_images.shape == (25, 3, 6, 8)
    numbers = np.concatenate([images.train_images, images.test_images])[:, 0, 0, 0]
    assert sorted(numbers) == list(range(31))
    assert [*images.train_labels, *images.test_labels] == np.digitize(numbers, [20, 30]).tolist()
    assert load(tmp_path).content_hash() == images.content_hash()
    other = open_source(str(tmp_path), Options(seed=1), downloads=tmp_path)
    assert other.test.rows.tolist() != images.origin("test")[0].tolist()


def test_a_prepared_set_remembers_the_users_rows_and_files(tmp_path):
    load(class_folders(tmp_path / "own", {"cat": 12, "dog": 8})).save(tmp_path / "prepared")
    images = ImageSet.load(tmp_path / "prepared")
    rows, files = images.origin("test")
    shades = images.test_images[:, 0, 0, 0]
    assert list(files[rows]) == [f"{'cat' if n < 12 else 'dog'}/{n}.png" for n in shades]


@pytest.mark.parametrize(
    ("train", "test"), [("training_set", "test_set"), ("seg_train", "seg_test"), ("Train", "val")]
)
def test_splits_under_other_names_never_become_the_classes(train, test, tmp_path):
    class_folders(tmp_path / train, {"cat": 3, "dog": 3})
    class_folders(tmp_path / test, {"cat": 1, "dog": 1})
    save(Image.new("RGB", (8, 6)), tmp_path / "test" / "unlabelled.png")
    images = load(tmp_path)
    assert (images.classes, images.test_labels.tolist()) == (["cat", "dog"], [0, 1])


@pytest.mark.parametrize(
    ("splits", "second", "message"),
    [(("a", "b"), "cat dog", "could be classes"), (("train", "test"), "Cat Dog", "mean 'cat'")],
)
def test_splits_that_make_no_sense(splits, second, message, tmp_path):
    class_folders(tmp_path / splits[0], {"cat": 3, "dog": 3})
    class_folders(tmp_path / splits[1], dict.fromkeys(second.split(), 3))
    with pytest.raises(LayerscopeError, match=message):
        load(tmp_path)


def test_a_folders_name_does_not_make_it_the_published_set(tmp_path):
    assert load(class_folders(tmp_path / "cifar10", {"a": 3, "b": 3})).name == "cifar10-like"


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_images_keep_their_contrast(bits, tmp_path):
    for name, shade in (("a/0", 255), ("a/1", 128), ("b/0", 64), ("b/1", 1)):
        pixels = np.full((4, 4), shade << (bits - 8), np.uint16)
        save(Image.fromarray(pixels), tmp_path / f"{name}.tif")
    images = load(tmp_path)
    assert {*images.train_images.flat, *images.test_images.flat} == {255, 128, 64, 1}


def test_a_set_too_large_for_memory_is_refused_with_its_size(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((50_000, 3, 2, 2), np.float32), y=np.arange(50_000) % 2)
    with pytest.raises(LayerscopeError, match=r"take 8,053\.1 GB"):
        load(tmp_path / "a.npz", size=4096)


def test_validation_arrays_serve_as_the_test_split(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=PIXELS, y_train=LABELS, x_val=PIXELS[:3], y_val=LABELS[:3])
    assert len(load(tmp_path / "a.npz").test_labels) == 3


@pytest.mark.parametrize("test", ["test", "Val"])
def test_a_class_may_be_absent_from_the_test_folder(test, tmp_path):
    class_folders(tmp_path / "train", {"a": 2, "b": 2, "c": 2}, "L")
    class_folders(tmp_path / test, {"a": 1, "c": 1}, "L")
    images = load(tmp_path)
    assert images.test_labels.tolist() == [0, 2]
    assert images.train_images.shape == (6, 1, 6, 8)


def test_train_can_be_a_class(tmp_path):
    assert load(class_folders(tmp_path, {"bus": 3, "train": 3})).classes == ["bus", "train"]


def test_a_messy_folder(tmp_path, capsys):
    grey = Image.new("L", (12, 9), 100)
    decomposed = tmp_path / unicodedata.normalize("NFD", "café")
    save(grey, decomposed / "grey.PNG")
    save(grey.convert("RGBA").resize((30, 40)), decomposed / "été.png")
    save(grey.convert("P"), decomposed / "more" / "palette.GIF")
    save(grey.convert("CMYK"), tmp_path / "tea" / "print.JPG")
    save(Image.fromarray(np.full((9, 9), 100 * 257, np.uint16)), tmp_path / "tea" / "deep.png")
    for stray in (".DS_Store", "README", "tea/._print.JPG", "tea/notes.txt", ".cache/a.png"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("stray")
    with pytest.raises(LayerscopeError, match=r"differ in size: .*\.\w+ is \d+×\d+.*`size`"):
        load(tmp_path)
    images = load(tmp_path, size=8)
    assert "Skipped 2 file(s)" in capsys.readouterr().err
    assert images.classes == ["café", "tea"]
    pixels = np.concatenate([images.train_images, images.test_images])
    np.testing.assert_allclose(pixels, np.full((5, 3, 8, 8), 100), atol=1)


def test_images_look_as_in_a_viewer(tmp_path):
    clear = save(Image.new("RGBA", (4, 4)), tmp_path / "clear.png")
    assert (np.asarray(read_image(clear)) == 255).all()
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was on its side
    turned = save(Image.new("RGB", (8, 4)), tmp_path / "turned.jpg", exif=exif)
    assert read_image(turned).size == (4, 8)


@pytest.mark.parametrize("kept_bytes", [0, 5, 45])
def test_a_corrupt_image_is_named(kept_bytes, tmp_path):
    broken = class_folders(tmp_path, {"a": 3, "b": 3}) / "b" / "4.png"
    broken.write_bytes(broken.read_bytes()[:kept_bytes])
    with pytest.raises(LayerscopeError, match=r"b.4\.png is not a readable image"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("counts", "message"),
    [({}, "no class folders"), ({"a": 3}, "single class, 'a'"), ({"a": 1, "b": 1}, "none is left")],
)
def test_folders_that_cannot_be_probed(counts, message, tmp_path):
    with pytest.raises(LayerscopeError, match=message):
        load(class_folders(tmp_path, counts))


def test_a_mistyped_name_gets_a_suggestion(tmp_path):
    with pytest.raises(LayerscopeError, match="Did you mean 'cifar10'"):
        open_source("cifar-10", downloads=tmp_path)


def test_an_official_layout_is_recognised(tmp_path):
    records = np.zeros((10, 3073), np.uint8)
    records[:, 0] = range(10)
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        records.tofile(tmp_path / f"{name}.bin")
    images = load(tmp_path)
    assert (images.classes[0], images.train_images.shape) == ("airplane", (50, 3, 32, 32))


PIXELS = np.random.default_rng(0).integers(0, 256, (10, 3, 6, 8), dtype=np.uint8)
LABELS = np.array([70, 5] * 5)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS.transpose(0, 2, 3, 1), PIXELS),
        (PIXELS[:, 0].astype(np.int64), PIXELS[:, :1]),
        (PIXELS / 255, (PIXELS / 255).astype(np.float32)),
    ],
)
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None] * 1.0, LABELS.astype("S")])
def test_an_npz_in_any_usual_form(stored, expected, labels, tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X_train=stored, y_train=labels, X_test=stored[:1], y_test=labels[:1])
    images = load(path)
    np.testing.assert_array_equal(images.train_images, expected, strict=True)
    assert images.classes == ["5", "70"]
    assert images.test_labels.tolist() == [1]
    assert load(path, size=4).train_images.shape == (10, expected.shape[1], 4, 4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS, "labels": LABELS[:9]}, "10 rows in images but 9 in labels"),
        ({"images": PIXELS, "labels": LABELS.astype(object)}, "pickles are never loaded"),
        ({"images": PIXELS, "labels": np.eye(10)}, "one class for each row"),
        ({"images": PIXELS * np.nan, "labels": LABELS}, "NaN"),
        ({"images": PIXELS[..., :3], "labels": LABELS}, "first or last"),
        ({"images": PIXELS}, "no labels"),
        ({"pictures": PIXELS}, "holds pictures. Expected"),
        ({"train/conv": PIXELS}, "--features"),
    ],
)
def test_a_bad_npz_is_named(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(LayerscopeError, match=message) as raised:
        load(tmp_path / "data.npz")
    assert "data.npz" in str(raised.value)
