"""Read or download each data set in use, and store it in one format."""

from dataclasses import asdict
from typing import Any

from layerscope.console import say
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.datasets.sources import load_image_set
from layerscope.files import read_json, remove, write_json
from layerscope.project.paths import INDEX, PREPARED, STAMPS, root, users_path
from layerscope.project.prepared import Prepared, read_prepared
from layerscope.project.schema import Params
from layerscope.stages import run_stage


def main(_: Params) -> None:
    earlier = read_prepared()
    sets = {}
    for name, origin in read_json(STAMPS / "data.json")["sets"].items():
        elsewhere = origin["path"] and not users_path(origin["path"]).exists()
        sets[name] = earlier[name] if elsewhere else _prepare(name, origin)
    write_json(PREPARED / INDEX, {"sets": [asdict(prepared) for prepared in sets.values()]})
    for unused in set(PREPARED.iterdir()) - {PREPARED / INDEX}:
        if unused.stem not in sets:
            remove(unused)


def _prepare(name: str, origin: dict[str, Any]) -> Prepared:
    path = users_path(origin["path"]) if origin["path"] else None
    images = load_image_set(
        name if name in BUILT_IN else str(path),
        folder=path if name in BUILT_IN else None,
        size=origin["size"],
        downloads=root() / "data/downloads",
    )
    if origin["size"] and images.name in BUILT_IN:
        images.name += f"-{origin['size']}px"
    pixels = images.train_images
    prepared = Prepared(
        key=name,
        name=images.name,
        content_hash=images.content_hash(),
        train_rows=len(pixels),
        test_rows=len(images.test_images),
        shape=list(pixels.shape[1:]),
        classes=len(images.classes),
        in_unit_range=pixels.dtype == "uint8" or bool(pixels.min() >= 0 and pixels.max() <= 1),
        origin=origin,
    )
    images.save(prepared.path)
    say(f"{images.name}: {prepared.train_rows:,} training and {prepared.test_rows:,} test images.")
    return prepared


if __name__ == "__main__":
    run_stage(main)
