"""Small pictures of the hardest samples and their neighbours, for the report."""

import io
from collections.abc import Callable

import numpy as np
import pandas as pd
from PIL import Image

from layerscope.datasets.image_set import ImageSet

SIDE = 96
# Anything narrower is more likely a short signal than a picture.
SMALLEST_SIDE = 8

Picture = Image.Image | None


def thumbnails(samples: pd.DataFrame, picture: Callable[[str, int], Picture]) -> dict[str, bytes]:
    """Return PNG files, keyed like "train/17", for these samples and their neighbours."""
    if samples.empty:
        return {}
    wanted = [
        *zip(samples["split"], samples["index"], strict=True),
        *(("train", index) for index in samples["neighbour_index"].dropna()),
    ]
    files = {}
    for split, index in dict.fromkeys((split, int(index)) for split, index in wanted):
        if image := picture(split, index):
            image.thumbnail((SIDE, SIDE))
            file = io.BytesIO()
            # A new image, so that no metadata of the user's file travels with it.
            Image.fromarray(np.asarray(image)).save(file, "PNG")
            files[f"{split}/{index}"] = file.getvalue()
    return files


def image_set_thumbnails(images: ImageSet, samples: pd.DataFrame) -> dict[str, bytes]:
    """Return `Run.thumbnails`. `samples` are the rows to show: `hardest_samples(results)`."""
    pixels = {"train": images.train_images, "test": images.test_images}
    rows = {split: images.origin(split)[0] for split in pixels}
    return thumbnails(
        samples, lambda split, index: as_picture(pixels[split][rows[split].searchsorted(index)])
    )


def as_picture(pixels: np.ndarray) -> Picture:
    """Show (channels, height, width). Floats may be normalised, so they fill the whole range."""
    if pixels.ndim != 3 or len(pixels) not in (1, 3, 4) or min(pixels.shape[1:]) < SMALLEST_SIDE:
        return None
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32) - pixels.min()
        pixels = (pixels * (255 / (pixels.max() or 1))).round().astype(np.uint8)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels[:3].transpose(1, 2, 0))
