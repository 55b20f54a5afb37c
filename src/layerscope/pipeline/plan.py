"""From params.yaml to jobs: each trial's name, fingerprint and exact settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from layerscope.datasets.image_set import ImageSet
from layerscope.errors import LayerscopeError
from layerscope.files import digest
from layerscope.pipeline.fingerprints import version_key
from layerscope.pipeline.origins import Origin
from layerscope.pipeline.prepared import Prepared, source_at
from layerscope.pipeline.schema import Sweep
from layerscope.privacy import without_folders
from layerscope.runs import Trial
from layerscope.studies import STUDIES
from layerscope.studies.custom.study import CUSTOM, CustomSettings
from layerscope.studies.settings import Settings

Rivals = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Job:
    trial: Trial
    settings: Settings
    data: Prepared
    # The validation curves of the trials that this one must keep up with, or be pruned.
    rivals: Rivals = ()
    origin: Origin = field(default_factory=dict)  # of the user's network
    epochs: tuple[int, ...] = ()  # after which the weights are kept, to be probed
    # If it is trained already and lacks some of those: its outcome, and the last one it lacks.
    stored: dict[str, Any] | None = None
    replayed_to: int = 0

    def load(self, copy: Path | None = None) -> Any:
        """A worker on another machine has a `copy` of the data's file."""
        if self.trial.study == CUSTOM:
            return source_at(copy) if copy else self.data.source()
        return ImageSet.load(copy) if copy else self.data.load()

    @property
    def versions(self) -> dict[str, int]:
        return STUDIES[self.trial.study].versions_of(self.settings)


def filled(sweep: str, cell: Settings, data: Prepared) -> Settings:
    try:
        if (data.is_packed or len(data.shape) != 3) and not isinstance(cell, CustomSettings):
            raise ValueError("images of one `size` that have classes and fit in memory")
        return cell.on(data)
    except ValueError as need:
        raise LayerscopeError(f"{sweep}.data: {data.key} does not have {need}.") from None


@dataclass(frozen=True)
class Planner:
    """Makes the jobs of one sweep."""

    name: str
    sweep: Sweep
    prepared: dict[str, Prepared]
    stage: str
    # It takes the sweep's name and a cell of the user's network.
    origin_of: Callable[[str, Any], Origin] = lambda name, cell: {}

    def job(self, cell: Settings, searched: dict[str, Any], rivals: Rivals = ()) -> Job:
        data, origin = self.prepared[cell.data], self._origin(cell)
        settings = filled(self.name, cell, data).model_copy(update=origin.get("arguments"))
        versions = STUDIES[self.sweep.study].versions_of(settings)
        params = {"sweep": self.name} if self._is_listed else {}
        params |= {"dataset": data.name, "data_hash": data.content_hash} | settings.logged()
        # As a parameter, so that a report keeps the runs of different versions apart.
        if raised := [f"{part} {number}" for part, number in versions.items() if number != 1]:
            params["version"] = ", ".join(raised)
        hashed = settings.hashed(data) | ({"rivals": rivals} if rivals else {})
        hashed |= {"origin": origin} if origin else {}
        trial = Trial(
            name=f"{self.name}/{self._label(cell)}",
            study=self.sweep.study,
            fingerprint=digest(hashed, data.content_hash, version_key("training", versions)),
            group=self.name,
            group_key=self._group_key,
            data=cell.data,
            params=params,
            searched=searched,
            stage=self.stage,
        )
        return Job(trial, settings, data, rivals, origin, tuple(self.sweep.probe_epochs))

    def _origin(self, cell: Settings) -> Origin:
        return self.origin_of(self.name, cell) if self.sweep.study == CUSTOM else {}

    @property
    def _is_listed(self) -> bool:
        """Whether it stands under `sweeps`. A study's own section has one seed and no winner."""
        return self.stage == "sweep"

    def _label(self, cell: Settings) -> str:
        defaults, own = self.sweep.defaults.model_dump(), cell.model_extra or {}
        changed = [
            f"{key}={value:g}" if isinstance(value, float) else without_folders(f"{key}={value}")
            for key, value in cell.model_dump(exclude={*cell.labelled, "seed"}).items()
            if key not in defaults or (value != defaults[key] and (value is not None or key in own))
        ]
        seed = [f"seed{cell.seed}"] if self._is_listed else []
        return "-".join(filter(None, [cell.label(), *changed, *seed]))

    @cached_property
    def _group_key(self) -> str:
        """The parent run stays the same when cells are added, and changes with what they share."""
        defaults = self.sweep.defaults
        shared = defaults.without_unused(*(() if self._is_listed else defaults.labelled))
        if self.sweep.tpe:
            shared["tpe"] = self.sweep.tpe.model_dump(exclude={"trials"})
        if self.sweep.study == CUSTOM:
            origin = self._origin(self.sweep.corner_cells()[0])
            shared["code"] = origin["read"], origin["elsewhere"]
        data = self.prepared[defaults.data]
        return digest(self.name, shared, data.content_hash, version_key("training", {}))
