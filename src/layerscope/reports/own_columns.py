"""What users tracked themselves beside their profiles, as text for the page."""

from collections.abc import Sequence

from layerscope.reports.grouping import varying
from layerscope.reports.tables import number
from layerscope.runs import OWN_MODEL, Run

# Of each kind. runs.csv has them all.
MOST_COLUMNS = 8


def own_cells(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Return, for each run, the parameters that set it apart and its scores."""
    own = [run for run in runs if run.study == OWN_MODEL]
    params = varying(own)[:MOST_COLUMNS]
    scores = list(dict.fromkeys(key for run in own for key in run.scores))[:MOST_COLUMNS]
    return [
        {key: number(run.params.get(key), ".4g") for key in params}
        | {key: number(run.scores.get(key), ".4g") for key in scores if key not in params}
        for run in runs
    ]
