"""The trials that a project's results list, and loading what they left."""

from __future__ import annotations

from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerscope.errors import LayerscopeError, did_you_mean, needing_extras
from layerscope.files import FEATURES, OUTCOME, WEIGHTS, read_json
from layerscope.pipeline.manifests import md5, read_manifest
from layerscope.pipeline.paths import INDEX, RESULTS
from layerscope.runs import Trial

if TYPE_CHECKING:
    from torch import nn

    from layerscope.feature_files import Features

TRIAL_STAGES = ("sweep", "train", "features")


def as_index(trials: list[Trial], **more: Any) -> dict[str, Any]:
    return {"trials": [asdict(trial) for trial in trials], **more}


def read_index(stage: str, project: Path = Path()) -> dict[str, Any]:
    path = project / RESULTS / stage / INDEX
    if not path.exists():
        raise LayerscopeError(f"{path} is missing. Run `dvc pull` or `dvc repro` first.")
    return read_json(path)


def read_trials(*stages: str, project: Path = Path()) -> list[Trial]:
    return [
        Trial(**entry | {"stage": stage})
        for stage in stages
        for entry in read_index(stage, project)["trials"]
    ]


@needing_extras()
def load_network(name: str, project: str | Path = ".") -> nn.Module:
    """Return a trial's network in eval mode. A paper's takes (B, C, H, W) images scaled to 0…1.

    `name` is the trial's, as the report shows it, and `project` is the folder of params.yaml. Your
    own network is built by your function, which is imported from the project.
    """
    from layerscope.pipeline.origins import changed_files, forget_stale_imports
    from layerscope.studies import STUDIES

    trial = _named(name, Path(project), "sweep", "train")
    folder = Path(project).resolve() / RESULTS / trial.stage / trial.fingerprint
    weights, outcome = _checked(folder, WEIGHTS, name), read_json(folder / OUTCOME)
    if "read" not in outcome:
        return STUDIES[trial.study].read(weights).network
    with chdir(project):
        if changed := changed_files(outcome):
            raise LayerscopeError(
                f"{changed[0]} has changed since {name} was trained, so it would build another "
                "network. Restore the file, or run `dvc repro`."
            )
        forget_stale_imports(outcome)
        return STUDIES[trial.study].read(weights).network


def load_features(name: str, project: str | Path = ".") -> Features:
    """Return a trial's features and labels, in the order of `probe_arrays`' arguments.

    `name` and `project` are as for `load_network`.
    """
    from layerscope.feature_files import read_features

    trial = _named(name, Path(project), *TRIAL_STAGES)
    fingerprint = read_index("features", Path(project))["of_trial"].get(trial.fingerprint)
    if not fingerprint:
        raise LayerscopeError(f"{name} has no features: it failed or was pruned.")
    return read_features(
        _checked(Path(project) / RESULTS / "features" / fingerprint, FEATURES, name)
    )


def _checked(folder: Path, file: str, name: str) -> Path:
    hashes = read_manifest(folder, upgrade=False)
    if hashes and file not in hashes:
        raise LayerscopeError(f"{name} has no {Path(file).stem}: it failed or was pruned.")
    if not hashes or md5(folder / file) != hashes[file]:
        raise LayerscopeError(f"{folder / file} is damaged or missing. `dvc repro` restores it.")
    return folder / file


def _named(name: str, project: Path, *stages: str) -> Trial:
    trials = {trial.name: trial for trial in read_trials(*stages, project=project)}
    if name not in trials:
        raise LayerscopeError(f"No trial is named {name!r}. {did_you_mean(name, trials)}")
    return trials[name]
