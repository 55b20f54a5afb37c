"""Deep pixels, links, foreign names and stray files give the clean result, or say why not."""

import os
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from layerscope import LayerscopeError
from layerscope.datasets.image_set import ImageSet
from tests.datasets.test_sources import load

SHADES = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), dtype=np.uint8)
LABELS = np.arange(6) % 2


def save(path, pixels):
    Image.fromarray(pixels).save(path)


def folders(root, images=SHADES, write=save, suffix="png"):
    for number, pixels in enumerate(images):
        path = root / "ab"[number % 2] / f"{number}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, pixels)
    return root


def deep_png(path, pixels):
    height, width, channels = pixels.shape
    rows = pixels.astype(">u2").reshape(height, -1).view(np.uint8)
    # Filter 2 stores each row's difference from the one above.
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    chunks = (
        b"IHDR" + struct.pack(">2I2B3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels]),
        b"IDAT" + zlib.compress(filtered.tobytes()),
        b"IEND",
    )
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def deep_tiff(order, deflate=False, planar=False):
    def write(path, pixels):
        data = pixels.astype(f"{order}u2").tobytes()
        data = zlib.compress(data) if deflate else data
        tags = {256: pixels.shape[1], 257: len(pixels), 258: 16, 259: 8 if deflate else 1, 262: 2}
        tags |= {273: 128, 277: 3, 279: len(data), 284: 2 if planar else 1}
        head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
        head += b"".join(struct.pack(f"{order}2HIH2x", tag, 3, 1, n) for tag, n in tags.items())
        path.write_bytes(head.ljust(128, b"\0") + data)

    return write


def deepened(shades, bits):
    noise = np.random.default_rng(1).integers(0, 2 ** (bits - 8), shades.shape, dtype=np.uint16)
    return shades.astype(np.uint16) << (bits - 8) | noise


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("png", deep_png),
        *(("tif", deep_tiff(order, zipped)) for order in "<>" for zipped in (0, 1)),
    ],
)
def test_deep_colour_reads_like_its_8_bit_copy(bits, suffix, write, tmp_path):
    deep = load(folders(tmp_path / "deep", deepened(SHADES, bits), write, suffix))
    assert deep.content_hash() == load(folders(tmp_path / "clean")).content_hash()


@pytest.mark.parametrize("channels", [1, 3])
def test_alpha_does_not_decide_the_bit_depth(channels, tmp_path):
    shades = np.insert(SHADES[..., :channels], channels, 255, axis=3)
    shades[:, 0, :, -1] = 100
    values = deepened(shades, 12)
    values[..., -1] = shades[..., -1] * np.uint16(257)
    clean = shades if channels == 3 else shades[..., [0, 0, 0, 1]]
    deep = load(folders(tmp_path / "deep", values, deep_png))
    assert deep.content_hash() == load(folders(tmp_path / "clean", clean)).content_hash()


def test_deep_colour_in_planes_is_refused(tmp_path):
    with pytest.raises(LayerscopeError, match=r"0\.tif .*separate planes"):
        load(folders(tmp_path, deepened(SHADES, 12), deep_tiff("<", planar=True), "tif"))


@pytest.mark.parametrize("frames", [slice(3, 4), slice(3, None)])
@pytest.mark.parametrize("bits", [10, 14])
def test_a_hot_pixel_is_named(bits, frames, tmp_path):
    values = deepened(SHADES[..., 0], bits)
    values[frames, 2, 2] = 65535
    with pytest.raises(LayerscopeError, match=r"[34]\.png has a lone pixel of 65,535"):
        load(folders(tmp_path, values))


@pytest.mark.parametrize(("background", "neighbour"), [(300, 20_000), (0, 0)])
def test_a_small_bright_spot_is_signal(background, neighbour, tmp_path):
    values = np.full((6, 5, 7), background, np.uint16)
    values[3, 2, 2:4] = 60_000, neighbour
    clean = load(folders(tmp_path / "clean", (values >> 8).astype(np.uint8)))
    assert load(folders(tmp_path / "deep", values)).content_hash() == clean.content_hash()


@pytest.mark.parametrize(
    ("links", "note"),
    [
        ({"a/all": ".", "a/again": "."}, "2 link(s) back to an enclosing folder"),
        ({"a/up": "../.."}, "1 link(s) back to an enclosing folder, such as pets/a/up."),
        ({"all": "."}, "1 link(s) back"),
        ({"a/0-best.png": "2.png"}, "1 image(s) that links bring in a second time"),
        ({"a/latest": "more"}, "second time, such as pets/a/latest/0.png."),
    ],
)
def test_links_never_repeat_a_file(links, note, tmp_path):
    root = folders(tmp_path / "pets")
    (root / "a/more").mkdir()
    (root / "a/0.png").rename(root / "a/more/0.png")
    clean = load(root)
    for link, target in links.items():
        (root / link).symlink_to(target)
    images = load(root)
    assert (images.content_hash(), images.origins) == (clean.content_hash(), clean.origins)
    assert note in images.notes[0]


@pytest.mark.parametrize(
    "links",
    [
        {"test": "train"},
        {"train/c": "a"},
        {"train/b/9.png": "../a/0.png"},
        {"train/a/x": "../b", "train/b/y": "../a"},
    ],
)
def test_a_file_in_two_classes_or_splits_is_refused(links, tmp_path):
    folders(tmp_path / "train")
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    with pytest.raises(LayerscopeError, match=r"A link makes .* the same file"):
        load(tmp_path)


def test_links_into_a_store_read_like_the_files(tmp_path):
    def link(path, pixels):
        blob = tmp_path / f"{zlib.crc32(pixels.tobytes())}.png"
        save(blob, pixels)
        path.symlink_to(blob)

    with_a_twin = SHADES[[0, 1, 2, 3, 4, 4]]
    linked = load(folders(tmp_path / "linked", with_a_twin, link))
    assert linked.content_hash() == load(folders(tmp_path / "clean", with_a_twin)).content_hash()
    assert "Kept 1 link(s) to the same outside file" in linked.notes[0]


def test_everything_left_out_is_in_the_notes(tmp_path):
    root = tmp_path / "pets"
    folders(root / "train"), folders(root / "test"), folders(root / "val")
    (root / "train/empty").mkdir()
    (root / "test/b").rename(root / "test/c")
    for stray in ("cover.png", "train/lost.png", "test/lost.jpg", "README", "train/a/x.txt", ".y"):
        (root / stray).touch()
    images = load(root)
    assert images.notes == [
        "Not used in pets: train/empty, val.",
        "Skipped 2 file(s) with no image extension, such as pets/README.",
        "Skipped 3 image(s) outside the class folders, such as pets/cover.png.",
        "'c' is a test class of pets and no training class (1 in all). Such rows count as errors.",
    ]
    images.save(tmp_path / "prepared")
    stored = ImageSet.load(tmp_path / "prepared")
    assert (stored.notes, stored.content_hash()) == ([], images.content_hash())


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_names_that_are_not_utf_8_are_escaped(tmp_path):
    name = os.fsdecode("café".encode("latin-1"))
    root = folders(tmp_path / name)
    clean = load(root)
    (root / "b/5.png").rename(root / f"b/{name}.png")
    (root / "b").rename(root / name)
    (root / f"{name}.txt").touch()
    images = load(root)
    np.testing.assert_array_equal(images.train_images, clean.train_images)
    assert (images.name, images.classes) == (r"caf\udce9", ["a", r"caf\udce9"])
    assert images.origin("train")[1][-1] == r"caf\udce9/caf\udce9.png"
    assert images.notes[0].endswith(r"caf\udce9/caf\udce9.txt.")


def npz(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", train_images=SHADES, train_labels=LABELS, **arrays)
    return tmp_path / "data.npz"


@pytest.mark.parametrize("split", ["val", "valid", "validation"])
@pytest.mark.parametrize(("images", "labels"), [("{}_images", "{}_labels"), ("X_{}", "y_{}")])
def test_held_out_arrays_are_the_test_split(split, images, labels, tmp_path):
    arrays = {images.format(split): SHADES[:3], labels.format(split): LABELS[:3]}
    loaded = load(npz(tmp_path, **arrays))
    assert (len(loaded.train_labels), len(loaded.test_labels), loaded.notes) == (6, 3, [])


@pytest.mark.parametrize("name", ["testX", "images_val", "dev_images", "holdout", "eval_data"])
def test_held_out_arrays_under_other_names_are_refused(name, tmp_path):
    with pytest.raises(LayerscopeError, match=f"{name} in .* looks like held-out data"):
        load(npz(tmp_path, **{name: SHADES[:3]}))


def test_unused_arrays_are_in_the_notes(tmp_path):
    path = npz(tmp_path, x_test=SHADES, y_test=LABELS, val_images=SHADES, val_labels=LABELS)
    assert load(path).notes == ["Not used in data.npz: val_images, val_labels."]
    path = npz(tmp_path, max_val=255, raw_values=SHADES)
    assert load(path).notes[0] == "Not used in data.npz: max_val, raw_values."
