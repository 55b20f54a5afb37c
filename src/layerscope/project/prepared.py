"""The data sets that the `data` stage has prepared."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope.files import read_json
from layerscope.project.paths import INDEX, PREPARED


@dataclass(frozen=True)
class Prepared:
    key: str  # its name in params.yaml
    name: str  # what it turned out to be, such as "cifar100-subset"
    content_hash: str
    train_rows: int
    test_rows: int
    shape: list[int]
    classes: int
    in_unit_range: bool
    origin: dict[str, Any]  # the hash of the user's files, and the options that shaped them

    @property
    def path(self) -> Path:
        return (PREPARED / f"{self.key}.safetensors").resolve()


def read_prepared() -> dict[str, Prepared]:
    index = PREPARED / INDEX
    entries = read_json(index)["sets"] if index.exists() else []
    return {entry["key"]: Prepared(**entry) for entry in entries}
