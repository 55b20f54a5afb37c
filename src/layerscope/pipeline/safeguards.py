"""Keeping the user's files safe: from the pipeline's own folders, and out of git."""

import re
import shutil
import subprocess
from pathlib import Path

from layerscope.console import say
from layerscope.datasets.folders import is_hidden
from layerscope.errors import LayerscopeError
from layerscope.outputs import REPORT_FILES, check_replaceable
from layerscope.pipeline.paths import PREPARED, REPORTS, RESULTS, STAMPS, root, state, users_path
from layerscope.pipeline.schema import Params

# DVC deletes these before the `report` stage runs.
EMPTIED = (REPORTS / "figures", REPORTS / "plots")
# DVC makes these match its lock file at every `dvc pull` or `dvc checkout`.
OWNED = (PREPARED, STAMPS, *(RESULTS / name for name in ("sweep", "train", "features", "probes")))
WEIGHT_SUFFIXES = (".bin", ".ckpt", ".h5", ".npy", ".npz", ".pkl", ".pt", ".pth", ".safetensors")


def _named_in_sweeps(params: Params, key: str) -> list[tuple[str, str]]:
    cells = [(name, cell) for name, sweep in params.sweeps.items() for cell in sweep.corner_cells()]
    named = ((f"sweeps.{name}.{key}", getattr(cell, key, None)) for name, cell in cells)
    return [(place, text) for place, text in dict.fromkeys(named) if text]


def _data_and_weights(params: Params) -> list[tuple[str, str]]:
    named = [(f"data.{name}.path", source.path) for name, source in params.data.items()]
    named += [(f"models.{name}.weights", model.weights) for name, model in params.models.items()]
    return [(key, path) for key, path in named if path] + _named_in_sweeps(params, "weights")


def check_nothing_is_lost(params: Params) -> None:
    named = _data_and_weights(params)
    code = [(f"models.{name}.model", model.model) for name, model in params.models.items()]
    for key, spec in code + _named_in_sweeps(params, "model") + _named_in_sweeps(params, "train"):
        place = spec.rpartition(":")[0]
        named.append((key, place if place.endswith(".py") else place.replace(".", "/") + ".py"))
    for key, text in named:
        path = users_path(text).resolve()
        for folder in (*OWNED, *EMPTIED, Path(state().name)):
            ours = (root() / folder).resolve()
            if path.is_relative_to(ours) or ours.is_relative_to(path):
                relation = "lies in" if path.is_relative_to(ours) else "holds"
                raise LayerscopeError(
                    f"{key}: {text} {relation} {folder}, which the pipeline and DVC rewrite. "
                    "Give your files a folder of their own."
                )
    present = (path for folder in EMPTIED for path in folder.rglob("*") if path.is_file())
    names = [path.relative_to(REPORTS).as_posix() for path in present if not is_hidden(path.name)]
    check_replaceable(REPORTS, [*REPORT_FILES, "covers.json", *names])


def keep_out_of_git(params: Params, read_by_models: list[str]) -> None:
    """Have git ignore the user's data and weights, unless they have added them on purpose."""
    checkpoints = [file for file in read_by_models if file.endswith(WEIGHT_SUFFIXES)]
    paths = map(users_path, [*(path for _, path in _data_and_weights(params)), *checkpoints])
    for path in (path.parent.resolve() / path.name for path in paths if shutil.which("git")):
        if not path.is_relative_to(root()):
            continue
        name = path.relative_to(root()).as_posix()
        if _git_lists(name, "--others", "--exclude-standard") and not _git_lists(name, "--cached"):
            pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", name)
            with (root() / ".gitignore").open("a", encoding="utf-8") as rules:
                rules.write(f"\n/{pattern}\n")
            say(f"Added {name} to .gitignore. `dvc add` can version it.")


def _git_lists(name: str, *options: str) -> bool:
    command = ["git", "--literal-pathspecs", "ls-files", *options, "--", name]
    return bool(subprocess.run(command, cwd=root(), capture_output=True, check=False).stdout)
