"""What tells DVC to run a stage again. The store then decides what that stage recomputes.

DVC does not follow imports, and sees only the files that dvc.yaml names. So the `check` stage
writes a stamp for each stage, and DVC watches that.
"""

from pathlib import Path
from typing import Any

import layerscope
from layerscope.files import digest, read_json, write_json
from layerscope.pipeline.paths import STAMPS
from layerscope.pipeline.store import Store

STAGES = ("data", "sweep", "train", "features", "probes", "report")


def write_stamps(inputs: dict[str, dict[str, Any]]) -> None:
    """`inputs` describes, by stage, the user's own data and models."""
    package = Path(layerscope.__file__).parent
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".html", ".css"))
    # As text, so that a checkout with Windows line ends has the same hash.
    code = digest([path.read_text(encoding="utf-8") for path in files])
    for stage in STAGES:
        stamp = {"code": code, "damaged": Store.of(stage).damaged(), **inputs.get(stage, {})}
        write_json(STAMPS / f"{stage}.json", stamp)


def read_stamp(stage: str) -> dict[str, Any]:
    return read_json(STAMPS / f"{stage}.json")
