"""What each stage depends on beyond its files and parameters: code, and the user's own files.

DVC does not follow imports, and an installed package has no `src/` to list as a dependency.
So the `check` stage writes a hash of these per stage, and DVC watches that.
"""

import ast
import sys
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.files import read_json
from layerscope.project.fingerprints import PACKAGE, content_digest, source_files, text_digest
from layerscope.project.paths import INDEX, RESULTS, users_path
from layerscope.project.prepared import read_prepared
from layerscope.project.schema import Model, Params, Source

# Beyond what a stage imports: the probes are found by name, and the report has templates.
STAGES = {
    "data": (),
    "sweep": (),
    "train": (),
    "features": ("pipeline/models",),
    "probes": ("probes",),
    "report": ("reports",),
}
# The training stages import it only to try the user's models, which decides none of their results.
NOT_FOLLOWED = PACKAGE / "pipeline/models.py"


def stage_code(stage: str) -> list[Path]:
    """Return the stage's module and all of layerscope that it imports, however indirectly."""
    found: set[Path] = set()
    pending = [path for name in (f"stages/{stage}", *STAGES[stage]) for path in source_files(name)]
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += _imports(path) if path.suffix == ".py" else []
    return sorted(found)


@cache
def _imports(path: Path) -> list[Path]:
    files = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("layerscope."):
            module = PACKAGE.joinpath(*str(node.module).split(".")[1:])
            for name in (module, *(module / alias.name for alias in node.names)):
                files += [name.with_suffix(".py"), name / "__init__.py"]
    return [file for file in files if file.is_file() and file != NOT_FOLLOWED]


def stamps(params: Params) -> dict[str, dict[str, Any]]:
    content: dict[str, dict[str, Any]] = {
        stage: {"code": text_digest(stage_code(stage))} for stage in STAGES
    }
    content["data"]["sets"] = {
        name: _data_origin(name, source) for name, source in params.used_data().items()
    }
    content["features"]["models"] = {
        name: _model_origin(name, model) for name, model in params.models.items()
    }
    return content


def _data_origin(name: str, source: Source) -> dict[str, Any]:
    origin: dict[str, Any] = source.model_dump()
    if not source.path:
        return origin
    if users_path(source.path).exists():
        return origin | {"files": content_digest(users_path(source.path))}
    # A colleague who pulled the prepared set does not need the files that it came from.
    if (prepared := read_prepared().get(name)) and origin.items() <= prepared.origin.items():
        say(f"{source.path} is not on this machine, so the prepared copy of {name} is used.")
        return prepared.origin
    raise LayerscopeError(f"data.{name}.path: {users_path(source.path)} does not exist.")


def _model_origin(name: str, model: Model) -> dict[str, Any]:
    origin: dict[str, str] = {}
    if model.weights:
        origin |= {"file": model.weights, "weights": _weights_digest(name, model.weights)}
    if not model.model.startswith(("torchvision:", "timm:")):
        origin["code"] = text_digest(
            _model_sources(name, model.model.rpartition(":")[0] or model.model)
        )
    return origin


def _weights_digest(name: str, file: str) -> str:
    if users_path(file).is_file():
        return content_digest(users_path(file))
    # As for data, a colleague who pulled the features does not need the weights.
    index = RESULTS / "features" / INDEX
    pulled = read_json(index).get("origins", {}).get(name, {}) if index.exists() else {}
    if pulled.get("file") != file:
        raise LayerscopeError(f"models.{name}.weights: {file} does not exist.")
    say(f"{file} is not on this machine, so the stored features of {name} are used.")
    return pulled["weights"]


def _model_sources(name: str, place: str) -> list[Path]:
    """Return the model's whole package, or its file and the Python files beside it."""
    file = Path(place)
    if file.suffix != ".py":
        found = PathFinder.find_spec(place.partition(".")[0], [str(Path.cwd()), *sys.path])
        if found and (folders := found.submodule_search_locations):
            return sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
        file = Path(found.origin) if found and found.origin else Path()
    if not file.is_file():
        raise LayerscopeError(
            f"models.{name}.model: found no module {place!r}. "
            "Write torchvision:NAME, timm:NAME or module:function."
        )
    return sorted(file.parent.glob("*.py"))
