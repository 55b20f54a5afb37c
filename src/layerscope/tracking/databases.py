"""Creating an SQLite database so that nobody ever opens half of one."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from layerscope.files import atomic, remove
from layerscope.tracking.location import sqlite_uri


def ensure_database(path: Path, create: Callable[[str], None]) -> None:
    """MLflow and Optuna both fail on a database whose creation was cut short or is under way."""
    if path.exists() and path.stat().st_size:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists() or not path.stat().st_size:
            with atomic(path) as partial:
                create(sqlite_uri(partial))
                # The journal of a deleted database would be played back into the new one.
                remove(path.with_name(f"{path.name}-journal"))
