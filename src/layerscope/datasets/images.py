"""Reading image files of any depth as 8-bit pictures."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from layerscope.datasets.embedded import File, readable
from layerscope.errors import LayerscopeError

GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
SENSOR_BITS = (8, 10, 12, 14, 16)
HOT_PIXEL_RATIO = 4  # one step of SENSOR_BITS
# Pillow keeps only the high bytes of 16-bit colour. Told the other byte order, it keeps the low.
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTE_MODES = {"LA;16B": "ARGB"} | {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in OTHER_BYTE_ORDER.items()
}
# Anything narrower is more likely a short signal than a picture.
SMALLEST_SIDE = 8


class Decoding(NamedTuple):
    """How every file of a set is read."""

    grey: bool = False  # with one channel
    bits: int = 16  # in use in its 16-bit files


@contextmanager
def _opened(path: File) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(readable(path)) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise LayerscopeError(f"{path} is not a readable image ({error}).") from error


def survey(files: list[File]) -> Decoding:
    """Reads every header, so a file that is no image is found before any long work."""
    modes, peaks, brightest_pair = set(), {}, 0
    for path in files:
        with _opened(path) as image:
            modes.add(image.mode)
            _check_interleaved(image)
            if (values := _deep_values(path, image)) is not None:
                peaks[path] = int(values.max())
                brightest_pair = max(brightest_pair, _brightest_pair(values))
    return Decoding(modes.issubset(GREY_MODES), _bits_in_use(peaks, brightest_pair))


def _check_interleaved(image: Image.Image) -> None:
    tags = getattr(image, "tag_v2", {})
    in_planes = tags.get(PLANAR_CONFIGURATION) == 2 and image.mode not in GREY_MODES
    if in_planes and 16 in tags.get(BITSPERSAMPLE, ()):
        raise ValueError("Pillow misreads 16-bit colour in separate planes; save it as PNG")


def _brightest_pair(values: np.ndarray) -> int:
    """Return the highest value that two neighbouring pixels both reach."""
    pairs = np.minimum(values[1:], values[:-1]), np.minimum(values[:, 1:], values[:, :-1])
    return max(int(pair.max(initial=0)) for pair in pairs)


def _bits_in_use(peaks: dict[File, int], brightest_pair: int) -> int:
    peak = max(peaks.values(), default=0)
    bits = min(n for n in SENSOR_BITS if peak < 2**n)
    if bits > 8 and 0 < HOT_PIXEL_RATIO * brightest_pair <= peak:
        raise LayerscopeError(
            f"{max(peaks, key=peaks.__getitem__)} has a lone pixel of {peak:,}, and elsewhere the "
            f"set reaches {brightest_pair:,}, so its bit depth is unclear. Clip hot pixels to "
            f"{brightest_pair:,}, or put the images in an .npz as floats."
        )
    return bits


def _deep_values(path: File, stored: ImageFile.ImageFile) -> np.ndarray | None:
    """Return the upright pixels of a 16-bit image that is not loaded yet, without their alpha."""
    if stored.mode.startswith("I;16"):
        return np.asarray(ImageOps.exif_transpose(stored))
    if stored.format not in ("PNG", "TIFF") or not stored.tile:
        return None
    if (mode := _raw_mode(stored.tile[0])) not in LOW_BYTE_MODES:
        return None
    with _opened(path) as again:
        again.tile = [_with_raw_mode(tile, LOW_BYTE_MODES[mode]) for tile in again.tile]
        low = np.asarray(ImageOps.exif_transpose(again))[..., : 1 if mode == "LA;16B" else 3]
    return np.asarray(ImageOps.exif_transpose(stored), np.uint16)[..., :3] << 8 | low


def _raw_mode(tile: Any) -> str:
    return tile[3] if isinstance(tile[3], str) else tile[3][0]


def _with_raw_mode(tile: Any, mode: str) -> Any:
    decoder, box, offset, options = tile
    options = mode if isinstance(options, str) else (mode, *options[1:])
    return ImageFile._Tile(decoder, box, offset, options)


def read_image(path: File, grey: bool = False, bits: int = 16) -> Image.Image:
    """Return the image upright and with 8 bits a channel, on white where it is transparent."""
    with _opened(path) as stored:
        values = _deep_values(path, stored)
        image = ImageOps.exif_transpose(stored)
        if values is not None:
            # Pillow's own conversion clips grey at 255, and takes colour to use all 16 bits.
            scaled = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
            if image.mode == "RGBA":
                scaled.putalpha(image.getchannel("A"))
            image = scaled
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no fixed range; put them in an .npz")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("L" if grey else "RGB")


def as_picture(pixels: np.ndarray) -> Image.Image | None:
    """Show (channels, height, width). Floats may be normalised, so they fill the whole range."""
    if pixels.ndim != 3 or len(pixels) not in (1, 3, 4) or min(pixels.shape[1:]) < SMALLEST_SIDE:
        return None
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32) - pixels.min()
        pixels = (pixels * (255 / (pixels.max() or 1))).round().astype(np.uint8)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels[:3].transpose(1, 2, 0))
