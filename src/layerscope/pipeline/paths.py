"""Where a project keeps things. DVC's outputs are relative to the folder that a stage runs in."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
PREPARED = Path("data/prepared")
RESULTS = Path("results")
STAMPS = RESULTS / "stamps"
TRACKED = RESULTS / "tracked.json"
REPORTS = Path("reports")
STORE = Path(".layerscope/store")
INDEX = "index.json"


def root() -> Path:
    """The real project, also while `dvc exp run` works in a temporary copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def state() -> Path:
    return root() / STORE.parent


def users_path(text: str) -> Path:
    """A temporary copy lacks the files that git ignores, so paths start at the real project."""
    return root() / os.path.expanduser(text)  # noqa: PTH111 (Path's own raises on an unknown user)


def users_file(name: str) -> Path:
    """A temporary copy's own file comes before the real project's."""
    return Path(name) if Path(name).exists() else users_path(name)


def is_inside(name: str) -> bool:
    return not name.startswith("~") and not Path(name).anchor and ".." not in Path(name).parts
