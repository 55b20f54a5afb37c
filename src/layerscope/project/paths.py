"""Where a project keeps things. DVC's outputs are relative to the folder that a stage runs in."""

import os
from pathlib import Path

from layerscope.tracking.location import SQLITE, resolve_uri

PARAMS = Path("params.yaml")
PREPARED = Path("data/prepared")
RESULTS = Path("results")
STAMPS = RESULTS / "stamps"
TRACKED = RESULTS / "tracked.json"
REPORTS = Path("reports")
INDEX = "index.json"
OUTCOME = "outcome.json"
PROVENANCE = "provenance.json"
FAILURE = "failure.json"
WEIGHTS = "weights.safetensors"
FEATURES = "features.npz"


def root() -> Path:
    """The real project, also while `dvc exp run` works in a temporary copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def state() -> Path:
    return root() / ".layerscope"


def users_path(text: str) -> Path:
    """A temporary copy lacks the files that git ignores, so paths start at the real project."""
    return root() / os.path.expanduser(text)  # noqa: PTH111 (Path's own raises on an unknown user)


def optuna_uri() -> str:
    """It comes from the environment, so that a password never enters params.yaml or dvc.lock."""
    return resolve_uri(os.environ.get("OPTUNA_STORAGE") or f"{SQLITE}optuna.db", root())
