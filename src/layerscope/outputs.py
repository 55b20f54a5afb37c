"""Telling layerscope's earlier output, which may be replaced, from files that are the user's."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from json import JSONDecodeError
from pathlib import Path

from layerscope.errors import LayerscopeError
from layerscope.files import read_json, write_file

_JSON = r'\{\s+"format": \d+'
_METRICS = r"layer,metric,label,x,value\s"
_PAGE = r"\s*<!doctype html>.*<title>layerscope report</title>"
FIGURE_INDEX = "figures/index.json"
PICTURE_LISTS = (FIGURE_INDEX, "profile.json")

# Each file, with how ours begins. Other tools use the same names.
PROFILE_FILES = {
    "metrics.csv": _METRICS,
    "baseline.csv": _METRICS,
    "samples.csv": "split,index,source,label,",
    "profile.json": _JSON + r',\s+"classes"',
    "arrays.safetensors": r'.{8}\{"__metadata__":\{"layerscope":"arrays"',
    "provenance.json": _JSON + r'(,\s+"device"|\s+\})',
    "report.html": _PAGE,
}
REPORT_FILES = {
    "report.html": _PAGE,
    "metrics.json": r'\{\s+"runs": \{(\}|\s+"(complete|failed|missing|pruned|running)")',
    "verdicts.json": _JSON + r',\s+"verdicts"',
    "runs.csv": "run,study,status,reason",
    "plots/accuracy.csv": "run,width,degree,test_accuracy",
    "plots/depth.csv": "run,layer,nn_accuracy,",
    FIGURE_INDEX: _JSON + r',\s+"figures"',
}
_BEGINNINGS = PROFILE_FILES | REPORT_FILES | {"covers.json": _JSON + r',\s+"tracked"'}


def is_ours(folder: Path, name: str) -> bool:
    if name not in _BEGINNINGS or not (folder / name).is_file():
        return False
    with (folder / name).open("rb") as file:
        start = file.read(1000)
    return not start or bool(re.match(_BEGINNINGS[name].encode(), start, re.DOTALL))


def listed_pictures(folder: Path, *lists: str) -> set[str]:
    """Pictures cannot be told by how they begin, so the figures' index and a profile list them."""
    names: list[str] = []
    for name in (name for name in lists or PICTURE_LISTS if is_ours(folder, name)):
        with suppress(JSONDecodeError):
            listed = read_json(folder / name)
            names += [
                *listed.get("pictures", ()),
                *(f"figures/{f}" for f in listed.get("figures", ())),
            ]
    return {name for name in names if re.fullmatch(r"(figures|thumbnails/\w+)/\w[\w.-]*", name)}


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    pictures = listed_pictures(folder)
    for name in names:
        path = folder / name
        if file := next(filter(Path.is_file, path.parents), None):
            raise LayerscopeError(f"{file} should be a folder, and is a file.")
        if path.exists() and name not in pictures and not is_ours(folder, name):
            raise LayerscopeError(
                f"{path} was not written by layerscope, and would be lost. Move it, or write to "
                "another folder."
            )


def replace_output(folder: Path, files: Mapping[str, bytes], earlier: Iterable[str]) -> None:
    """Write `files`, and delete those of `earlier` that are ours and are not written again."""
    check_replaceable(folder, files)
    pictures = listed_pictures(folder)
    for name in set(earlier) - files.keys():
        if name in pictures or is_ours(folder, name):
            (folder / name).unlink(missing_ok=True)
    # The lists come first, so that an interruption leaves no picture that passes for the user's.
    for name in sorted(files, key=lambda name: name not in PICTURE_LISTS):
        write_file(folder / name, files[name])
