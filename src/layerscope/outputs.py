"""Telling layerscope's earlier output, which may be replaced, from files that are the user's."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from layerscope.errors import LayerscopeError
from layerscope.files import read_json, write_file

_JSON = r'\{\s+"format": \d+'
_METRICS = r"layer,metric,label,x,value\s"
_PAGE = r"\s*<!doctype html>.*<title>layerscope report</title>"
FIGURE_INDEX = "figures/index.json"

# Each file, with how ours begins. Other tools use the same names.
PROFILE_FILES = {
    "metrics.csv": _METRICS,
    "baseline.csv": _METRICS,
    "samples.csv": "split,index,source,label,",
    "profile.json": _JSON + r',\s+"classes"',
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


def _begins_as_ours(folder: Path, name: str) -> bool:
    if name not in _BEGINNINGS or not (folder / name).is_file():
        return False
    with (folder / name).open("rb") as file:
        start = file.read(1000)
    return not start or bool(re.match(_BEGINNINGS[name].encode(), start, re.DOTALL))


def earlier_figures(folder: Path) -> set[str]:
    if not _begins_as_ours(folder, FIGURE_INDEX):
        return set()
    return {f"figures/{Path(name).name}" for name in read_json(folder / FIGURE_INDEX)["figures"]}


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    figures = earlier_figures(folder)
    for name in names:
        path = folder / name
        if file := next(filter(Path.is_file, path.parents), None):
            raise LayerscopeError(f"{file} should be a folder, and is a file.")
        if path.exists() and name not in figures and not _begins_as_ours(folder, name):
            raise LayerscopeError(
                f"{path} was not written by layerscope, and would be lost. Move it, or write to "
                "another folder."
            )


def replace_output(folder: Path, files: Mapping[str, bytes], earlier: Iterable[str]) -> None:
    """Write `files`, and delete those of `earlier` that are ours and are not written again."""
    check_replaceable(folder, files)
    figures = earlier_figures(folder)
    for name in set(earlier) - files.keys():
        if name in figures or _begins_as_ours(folder, name):
            (folder / name).unlink(missing_ok=True)
    # The index comes first, so that an interruption leaves no figure that passes for the user's.
    for name in sorted(files, key=lambda name: name != FIGURE_INDEX):
        write_file(folder / name, files[name])
