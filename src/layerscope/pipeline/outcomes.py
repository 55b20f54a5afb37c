"""A trial's outcome file and provenance file, without torch."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from layerscope.files import OUTCOME, PROVENANCE, read_json, write_json
from layerscope.pipeline.store import Store
from layerscope.privacy import without_folders
from layerscope.runs import Trial


def trial_folder(trial: Trial) -> Path:
    return Store.of(trial.stage).folder(trial.fingerprint)


def read_outcome(trial: Trial) -> dict[str, Any]:
    """It has status, reason, scores and curves, and the hash of any weights or features.

    `retry` marks a failure that may not happen again, such as running out of memory.
    """
    return read_json(trial_folder(trial) / OUTCOME)


def write_failure(result: Path, reason: str, **more: Any) -> None:
    """Record a failure that may say more about the machine than the trial, so it is tried again."""
    outcome = {
        "status": "failed",
        "reason": without_folders(reason),
        "scores": {},
        "curves": {},
        "retry": True,
    }
    write_json(result / OUTCOME, outcome | more)
    write_json(result / PROVENANCE, machine())


def machine() -> dict[str, Any]:
    """What a result was computed with. None of it makes the result stale."""
    modules = {
        name: vars(module)
        for name, module in sorted(sys.modules.items())
        if name.isidentifier() and module
    }
    libraries = (
        f"{name} {module['__version__']}"
        for name, module in modules.items()
        if "__version__" in module and name not in sys.stdlib_module_names
    )
    return {
        "processor": platform.machine(),
        "git_commit": git_commit(),
        "libraries": ", ".join(libraries),
    }


def git_commit() -> str:
    if not shutil.which("git"):
        return ""
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
