"""Where a project keeps things. DVC's outputs are relative to the folder that a stage runs in."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
PREPARED = Path("data/prepared")
RESULTS = Path("results")
STAMPS = RESULTS / "stamps"
TRACKED = RESULTS / "tracked.json"
REPORTS = Path("reports")
INDEX = "index.json"


def root() -> Path:
    """The real project, also while `dvc exp run` works in a temporary copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def state() -> Path:
    return root() / ".layerscope"


def users_path(text: str) -> Path:
    """A temporary copy lacks the files that git ignores, so paths start at the real project."""
    return root() / os.path.expanduser(text)  # noqa: PTH111 (Path's own raises on an unknown user)
