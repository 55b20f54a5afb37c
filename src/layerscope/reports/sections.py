"""A section of the report, and what a study may add to the report. This is quick to import."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from layerscope.reports.grouping import grouped
from layerscope.reports.objectives import Objective
from layerscope.runs import OWN_MODEL, Run

if TYPE_CHECKING:
    from layerscope.reports.charts import Chart
    from layerscope.reports.layer_cards import LayerCard
    from layerscope.reports.maps import MapView
    from layerscope.reports.samples import Gallery
    from layerscope.reports.tables import Table
    from layerscope.reports.verdicts import Verdict

FEW_RUNS, MOST_FEATURED = 8, 3


@dataclass
class Explorer:
    """One network, of which the reader chooses a layer."""

    about: str
    layers: list[LayerCard]
    start: int  # the layer that is chosen at first
    curve: Chart | None  # one of its section's charts
    map: MapView | None
    is_enough: bool = False  # whether the rest of its section is folded away


@dataclass
class Section:
    title: str
    slug: str  # its anchor, and the end of its figures' file names
    headlines: list[str] = field(default_factory=list)  # shown at the top of the page
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    settings: list[tuple[str, str]] = field(default_factory=list)  # one run's, and its scores
    terms: dict[str, str] = field(default_factory=dict)  # its own words, and what they mean
    explorer: Explorer | None = None
    gallery: Gallery | None = None
    minor: bool = False  # folded away, and left out of the top of the page


class Presenter:
    """Every sweep gets a table and a winner. A study overrides whatever else it wants shown."""

    # The parameters that are shown even where they do not vary, and that order the trials.
    axes: ClassVar[tuple[str, ...]] = ()
    headings: ClassVar[Mapping[str, str]] = {}

    def completed(self, params: dict[str, Any]) -> dict[str, Any]:
        """Add the settings that did not exist yet when a run was tracked."""
        return params

    def sections(self, runs: list[Run]) -> list[Section]:
        return []

    def metrics(self, runs: list[Run]) -> dict[str, Any]:
        """Return numbers for `dvc metrics show`."""
        return {}

    def published(self, run: Run) -> float | None:
        """Return the test accuracy that a paper reports for this network and data."""
        return None


Presenters = Mapping[str, Presenter]


def featured(runs: list[Run]) -> list[Run]:
    """Return the trials whose samples and maps a report shows. This needs none of their files."""
    if len(runs) <= FEW_RUNS:
        return runs
    trials = (run for run in runs if "sweep" in run.params and run.study != OWN_MODEL)
    ranked = (ranking(own).ranked(own) for own in grouped(trials, _sweep).values())
    return [own[0] for own in ranked if own][:MOST_FEATURED]


def ranking(trials: list[Run]) -> Objective:
    """Where no rows were held out for validation, the test rows rank the trials."""
    objective = Objective.of(trials[0])
    return objective if objective.finished(trials) else objective.on_test_rows


def _sweep(run: Run) -> tuple[str, str]:
    return run.group, run.params["sweep"]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(runs: list[Run], noun: str = "run") -> str:
    statuses = Counter(run.status for run in runs)
    if set(statuses) <= {"complete"}:
        return f"{counted(len(runs), f'complete {noun}')}."
    counts = (f"{number:,} {status}" for status, number in sorted(statuses.items()))
    return f"{counted(len(runs), noun)}: {', '.join(counts)}."


def data_notes(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(note for run in runs for note in run.notes))
