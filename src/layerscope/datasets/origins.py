"""Where probed rows came from, so that results can name and show the user's own samples."""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from layerscope.files import printable

THUMBNAIL_SIDE, TILE_SIDE = 96, 48
LONGEST_TEXT = 300

Row = tuple[str, int]  # a split, and the user's index in it


@dataclass
class Origin:
    """`rows` has the user's index of each probed row. The others go by that index."""

    rows: np.ndarray | None = None
    files: np.ndarray | None = None
    picture: Callable[[int], Image.Image | None] = lambda _: None
    notes: list[str] = field(default_factory=list)
    text: Callable[[int], str | None] = lambda _: None


def trace_samples(samples: pd.DataFrame, split: str, origin: Origin) -> None:
    """Turn positions among a split's probed rows into the user's indices and file paths."""
    if origin.rows is None:
        return
    selections = {"": samples["split"] == split}
    if split == "train":
        selections["neighbour_"] = samples["neighbour_index"].notna()
    for prefix, selected in selections.items():
        indices = origin.rows[samples.loc[selected, f"{prefix}index"].to_numpy(np.int64)]
        samples.loc[selected, f"{prefix}index"] = indices
        if origin.files is not None:
            samples.loc[selected, f"{prefix}source"] = [
                printable(str(f)) for f in origin.files[indices]
            ]


def with_neighbours(samples: pd.DataFrame) -> list[Row]:
    """Return these samples, and the nearest training row of each."""
    if samples.empty:
        return []
    return [*rows_of(samples), *(("train", int(at)) for at in samples["neighbour_index"].dropna())]


def rows_of(samples: pd.DataFrame) -> list[Row]:
    return [(split, int(at)) for split, at in zip(samples["split"], samples["index"], strict=True)]


def thumbnails(rows: list[Row], origins: Mapping[str, Origin]) -> dict[str, bytes]:
    """Return a PNG file, keyed like "train/17", for each row that is an image."""
    files = {}
    for split, index in sorted(set(rows)):
        if image := origins[split].picture(index):
            image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            file = io.BytesIO()
            # A new image, so that no metadata of the user's file travels with it.
            Image.fromarray(np.asarray(image)).save(file, "PNG")
            files[f"{split}/{index}"] = file.getvalue()
    return files


def sheet(rows: list[Row], origins: Mapping[str, Origin]) -> bytes:
    """Return one JPEG file with the rows' images in a square grid, or nothing if they are none."""
    if not rows or not (first := origins[rows[0][0]].picture(rows[0][1])):
        return b""
    # JPEG works in blocks of 16 pixels, so tiles of a multiple of that hardly bleed.
    side = min(16 * math.ceil(max(first.size) / 16), TILE_SIDE)
    across = math.ceil(math.sqrt(len(rows)))
    whole = Image.new("RGB", (across * side, across * side))
    for at, (split, index) in enumerate(rows):
        if image := origins[split].picture(index):
            tile = ImageOps.fit(image.convert("RGB"), (side, side))
            whole.paste(tile, (at % across * side, at // across * side))
    file = io.BytesIO()
    whole.save(file, "JPEG", quality=80)
    return file.getvalue()


def texts(rows: list[Row], origins: Mapping[str, Origin]) -> dict[str, str]:
    """Return the start of each row that is a text, keyed like "train/17"."""
    return {
        f"{split}/{index}": printable(text[:LONGEST_TEXT] + "…" * (len(text) > LONGEST_TEXT))
        for split, index in sorted(set(rows))
        if (text := origins[split].text(index))
    }
