"""Keeping the user's files safe: from the pipeline's own folders, and out of git."""

import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from layerscope.console import say
from layerscope.datasets.folders import is_hidden
from layerscope.errors import LayerscopeError
from layerscope.outputs import REPORT_FILES, check_replaceable
from layerscope.pipeline.paths import PREPARED, REPORTS, RESULTS, STAMPS, root, state, users_path
from layerscope.pipeline.prepared import files_named_in
from layerscope.pipeline.schema import Params

# DVC deletes these before the `report` stage runs.
EMPTIED = (REPORTS / "figures", REPORTS / "plots")
# DVC makes these match its lock file at every `dvc pull` or `dvc checkout`.
OWNED = (PREPARED, STAMPS, *(RESULTS / name for name in ("sweep", "train", "features", "probes")))
FOLDERS_NAMED = 2  # such as data/clips, in a rule for git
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
    named = (file for entry in params.used_data().values() for file in files_named_in(entry))
    rules = {_escaped(name): name for name in _inside(paths)}
    # One rule covers the images or recordings of a folder, and leaves its other files alone.
    for name in _inside({(file.parent, file.suffix): file for file in named}.values()):
        folder, ending = name.rpartition("/")[0], _escaped(Path(name).suffix)
        top = "/".join(folder.split("/")[:FOLDERS_NAMED])
        rules[f"{_escaped(top)}/**/*{ending}" if top else f"*{ending}"] = name
    for rule, name in rules.items() if shutil.which("git") else ():
        if _git_lists(name, "--others", "--exclude-standard") and not _git_lists(name, "--cached"):
            with (root() / ".gitignore").open("a", encoding="utf-8") as file:
                file.write(f"\n/{rule}\n")
            say(f"Added {rule} to .gitignore. `dvc add` can version it.")


def _inside(paths: Iterable[Path]) -> list[str]:
    real = (path.parent.resolve() / path.name for path in paths)
    return [path.relative_to(root()).as_posix() for path in real if path.is_relative_to(root())]


def _escaped(name: str) -> str:
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", name)


def _git_lists(name: str, *options: str) -> bool:
    command = ["git", "--literal-pathspecs", "ls-files", *options, "--", name]
    return bool(subprocess.run(command, cwd=root(), capture_output=True, check=False).stdout)
