"""From params.yaml to jobs: each trial's name, fingerprint and exact settings."""

from dataclasses import dataclass
from typing import Any

from layerscope.errors import LayerscopeError
from layerscope.files import digest
from layerscope.pipeline.fingerprints import version_key
from layerscope.pipeline.prepared import Prepared
from layerscope.pipeline.schema import Sweep
from layerscope.runs import Trial
from layerscope.studies import STUDIES
from layerscope.studies.settings import Settings

Rivals = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Job:
    trial: Trial
    settings: Settings
    data: Prepared
    # The validation curves of the trials that this one must keep up with, or be pruned.
    rivals: Rivals = ()

    @property
    def versions(self) -> dict[str, int]:
        return STUDIES[self.trial.study].versions_of(self.settings)


@dataclass(frozen=True)
class Planner:
    """Makes the jobs of one sweep."""

    name: str
    sweep: Sweep
    prepared: dict[str, Prepared]
    stage: str

    def job(self, cell: Settings, searched: dict[str, Any], rivals: Rivals = ()) -> Job:
        data = self.prepared[cell.data]
        try:
            settings = cell.on(data)
        except ValueError as need:
            raise LayerscopeError(f"{self.name}.data: {data.key} does not have {need}.") from None
        versions = STUDIES[self.sweep.study].versions_of(settings)
        params = {"sweep": self.name} if self._is_listed else {}
        params |= {"dataset": data.name, "data_hash": data.content_hash} | settings.logged()
        # As a parameter, so that a report keeps the runs of different versions apart.
        if raised := [f"{part} {number}" for part, number in versions.items() if number != 1]:
            params["version"] = ", ".join(raised)
        hashed = settings.hashed(data) | ({"rivals": rivals} if rivals else {})
        trial = Trial(
            name=f"{self.name}/{self._label(cell)}",
            study=self.sweep.study,
            fingerprint=digest(hashed, data.content_hash, version_key("training", versions)),
            group=self.name,
            group_key=self._group_key(),
            data=cell.data,
            params=params,
            searched=searched,
            stage=self.stage,
        )
        return Job(trial, settings, data, rivals)

    @property
    def _is_listed(self) -> bool:
        """Whether it stands under `sweeps`. A study's own section has one seed and no winner."""
        return self.stage == "sweep"

    def _label(self, cell: Settings) -> str:
        changed = [
            f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in cell.model_dump(exclude={*cell.labelled, "seed"}).items()
            if value not in (None, getattr(self.sweep.defaults, key))
        ]
        seed = [f"seed{cell.seed}"] if self._is_listed else []
        return "-".join(filter(None, [cell.label(), *changed, *seed]))

    def _group_key(self) -> str:
        """The parent run stays the same when cells are added, and changes with what they share."""
        defaults = self.sweep.defaults
        shared = defaults.without_unused(*(() if self._is_listed else defaults.labelled))
        if self.sweep.tpe:
            shared["tpe"] = self.sweep.tpe.model_dump(exclude={"trials"})
        data = self.prepared[defaults.data]
        return digest(self.name, shared, data.content_hash, version_key("training", {}))
