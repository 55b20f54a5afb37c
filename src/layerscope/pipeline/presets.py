"""The presets, switching between them, and starting a new project."""

import io
import itertools
import shutil
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.files import atomic
from layerscope.pipeline.params import read_yaml
from layerscope.pipeline.paths import PARAMS, PREPARED, REPORTS, RESULTS
from layerscope.pipeline.schema import TRAINING_STAGES, Params

TEMPLATE = Path(__file__).with_name("template")
TEMPLATE_FILES = {
    "pipeline.yaml": "dvc.yaml",
    "dvcignore": ".dvcignore",
    "gitignore": ".gitignore",
    "dvc-config": ".dvc/config",
    "dvc-gitignore": ".dvc/.gitignore",
}
# What each needs.
PRESETS = {
    "quick": "roughly 7 minutes on 2 cores",
    "cpu": "roughly two hours on 2 cores",
    "claims": "a GPU",
    "gpu": "a large GPU",
    "paper": "several GPUs, and roughly 120,000 steps for each of Oyallon's networks",
}


def preset_text(name: str) -> str:
    if name not in PRESETS:
        raise LayerscopeError(f"There is no preset {name!r}. {did_you_mean(name, PRESETS)}")
    parts = TEMPLATE / "presets" / f"{name}.yaml", TEMPLATE / "common.yaml"
    return "".join(part.read_text(encoding="utf-8") for part in parts)


def describe_preset(name: str, params: Params) -> str:
    sweeps = [sweep for stage in TRAINING_STAGES for sweep in params.sweeps_of(stage).values()]
    cells = [cell for sweep in sweeps for cell in sweep.grid_cells()]
    data = ", ".join(dict.fromkeys(cell.data for cell in cells))
    return f"It has {len(cells)} cells on {data}, and needs {PRESETS[name]}."


def switch_preset(name: str, path: Path = PARAMS) -> Path | None:
    """Keep the user's data, models and machine settings. Return the backup, if one was needed."""
    preset_text(name)
    if not path.with_name("dvc.yaml").exists():
        raise LayerscopeError("This folder is not a project. `layerscope init DIR` writes one.")
    own, backup = {}, None
    if path.exists():
        current = read_yaml(path, keep_comments=True) or {}
        defaults = read_yaml(TEMPLATE / "common.yaml")
        own = {key: current[key] for key in defaults if key in current}
        own = {key: value for key, value in own.items() if value != defaults[key]}
        if path.read_bytes() not in (_with(other, own) for other in PRESETS):
            numbered = (path.with_name(f"params.backup-{n}.yaml") for n in itertools.count(1))
            backup = next(free for free in numbered if not free.exists())
            with atomic(backup) as partial:
                shutil.copyfile(path, partial)
    with atomic(path) as partial:
        partial.write_bytes(_with(name, own))
    return backup


def _with(name: str, own: dict[str, object]) -> bytes:
    if not own:
        return preset_text(name).encode()
    yaml, file = YAML(), io.BytesIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    content = yaml.load(preset_text(name))
    content.update(own)
    yaml.dump(content, file)
    return file.getvalue()


def create_project(folder: Path, preset: str) -> None:
    contents = {name: (TEMPLATE / source).read_bytes() for source, name in TEMPLATE_FILES.items()}
    contents[PARAMS.name] = preset_text(preset).encode()
    ignore_rules = folder / ".gitignore"
    if ignore_rules.exists():
        contents[".gitignore"] = ignore_rules.read_bytes() + b"\n" + contents[".gitignore"]
    if taken := [name for name in contents if name != ".gitignore" and (folder / name).exists()]:
        raise LayerscopeError(f"{folder / taken[0]} exists already. Choose a new folder.")
    for owned in (folder / name for name in (PREPARED, RESULTS, REPORTS)):
        if owned.is_file() or any(owned.glob("*")):
            raise LayerscopeError(
                f"The pipeline would replace what {owned} holds. Move it, or choose a new folder."
            )
    for name, content in contents.items():
        with atomic(folder / name) as partial:
            partial.write_bytes(content)
    # It exits with 1 inside a repository that would track the project.
    ignored = subprocess.run(["git", "check-ignore", "dvc.yaml"], cwd=folder, capture_output=True)
    if ignored.returncode != 1:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
