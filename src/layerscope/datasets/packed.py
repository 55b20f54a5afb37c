"""A source in one zip file, whose files are read only when they are needed."""

import json
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.console import progress
from layerscope.datasets.columns import objects
from layerscope.datasets.embedded import Embedded
from layerscope.datasets.images import Decoding
from layerscope.datasets.source import TOKENS, Source, Split, relative_files
from layerscope.files import FORMAT_VERSION, atomic, check_format, printable

LISTING = "listing.json"


def pack(source: Source, path: Path) -> None:
    """Equal content gives equal bytes. Paths start at the data's folder."""
    train, test = source.train, source.test
    wholes = [train] if test.inputs is train.inputs else [train, test]
    listing = {name: getattr(source, name) for name in ("name", "classes", "target")}
    listing |= {"format": FORMAT_VERSION, "kind": source.kind, "size": train.size}
    listing |= {"decoding": train.decoding, "rows": [train.rows.tolist(), test.rows.tolist()]}
    listing |= {"wholes": [_listed(split, source.path) for split in wholes]}
    files = [file for split in wholes if split.has_files for file in split.inputs]
    with (
        atomic(path) as aside,
        zipfile.ZipFile(aside, "w") as archive,
        progress("Copying files", len(files)) as advance,
    ):
        archive.writestr(_member(LISTING), json.dumps(listing))
        for number, file in enumerate(files):
            archive.writestr(_member(str(number)), file.read_bytes())
            advance(1)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.create_system = 3
    return member


def _listed(split: Split, folder: Path | None) -> dict[str, Any]:
    inputs = split.inputs.tolist()
    inputs = list(map(printable, relative_files(split, folder))) if split.has_files else inputs
    groups = None if split.groups is None else split.groups.tolist()
    return {"inputs": inputs, "labels": [row.tolist() for row in split.labels], "groups": groups}


def unpacked(path: Path) -> Source:
    archive = zipfile.ZipFile(path)
    listing = json.loads(archive.read(LISTING))
    check_format(listing["format"], path)
    wholes, numbers = [], iter(range(len(archive.filelist)))
    for whole in listing["wholes"]:
        labels = whole["labels"]
        split = Split.whole(
            objects(whole["inputs"]),
            objects(list(map(np.array, labels)))
            if listing["target"] == TOKENS
            else np.array(labels),
            kind=listing["kind"],
            groups=whole["groups"] and np.array(whole["groups"]),
            decoding=Decoding(*listing["decoding"]),
            size=listing["size"],
        )
        if split.has_files:
            split.inputs = objects(
                [Embedded(name, partial(archive.read, str(next(numbers)))) for name in split.inputs]
            )
        wholes.append(split)
    train, test = (
        replace(whole, rows=np.array(rows, int))
        for whole, rows in zip((wholes[0], wholes[-1]), listing["rows"], strict=True)
    )
    return Source(listing["name"], listing["classes"], train, test, target=listing["target"])
