"""What the pipeline asks of a study. Its methods import torch only when they are called."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from layerscope.reports.sections import Presenter, Section
from layerscope.studies.settings import Settings

if TYPE_CHECKING:
    from pathlib import Path

    from layerscope.capture.loading import LoadedModel
    from layerscope.datasets.sources import Source
    from layerscope.options import Options
    from layerscope.training.outcome import Outcome, Workplace

# A search over budgets makes a cohort of nearly every trial, and only the largest get figures.
MOST_COHORTS_DRAWN = 6
CAPTURE_BATCH_SIZE = 128


class Study(Presenter, ABC):
    settings: ClassVar[type[Settings]]
    # Raise a number when that network or recipe would train to other weights than before. That
    # retrains the trials which use it, and no others. tests/test_versions.py notices such a change.
    versions: ClassVar[Mapping[str, int]] = {"network": 1, "recipe": 1}
    probes: ClassVar[Sequence[str] | None] = ("linear", "knn")
    pool: ClassVar[str] = "mean"
    # Whether a trial is one network that trains epoch by epoch, as `probe_epochs` needs.
    has_epochs: ClassVar[bool] = True

    @abstractmethod
    def network(self, **blueprint: Any) -> Any:
        """Build a network. Its children named `input` or `layer…` are probed."""

    @abstractmethod
    def train(self, settings: Any, images: Any, place: Workplace) -> Outcome:
        """A paper's study gets an ImageSet, and that of the user's networks a Source."""

    def read(self, weights: Path) -> LoadedModel:
        from layerscope.capture.loading import LoadedModel
        from layerscope.training.weights import read_network

        return LoadedModel(read_network(weights, self.network), None)

    def captured_with(self, options: Options, model: LoadedModel) -> Options:
        from layerscope.training.weights import probed_layers

        layers, size = probed_layers(model.network), CAPTURE_BATCH_SIZE
        return replace(options, layers=layers, pool=self.pool, layout="BCHW", batch_size=size)

    def analysed(self, source: Source, params: Mapping[str, Any]) -> Source:
        """Return the rows whose features are probed."""
        return source

    def versions_of(self, settings: Settings) -> dict[str, int]:
        return {part: self.versions[part] for part in settings.parts()}

    def completed(self, params: dict[str, Any]) -> dict[str, Any]:
        return self.settings.added_defaults() | params


def note_missing_figures(section: Section, figures: Mapping[str, str]) -> None:
    drawn = {chart.name for chart in section.charts}
    if missing := [figure for name, figure in figures.items() if name not in drawn]:
        section.notes.append(f"Missing, for want of runs: {'; '.join(missing)}.")


def no_replication(dataset: str, papers: tuple[str, ...]) -> list[str]:
    if dataset in papers:
        return []
    return [f"The paper used {' and '.join(papers)}, so results on {dataset} are no replication."]
