"""Which runs the pipeline's report covers, and the run that holds the report."""

from mlflow.entities import Run as Tracked

from layerscope.errors import LayerscopeError
from layerscope.files import read_json, write_json
from layerscope.pipeline.ledger import Ledger, is_deleted
from layerscope.project.fingerprints import file_digest
from layerscope.project.paths import REPORTS, TRACKED
from layerscope.tracking import layout

PAGE = REPORTS / "report.html"
COVERS = REPORTS / "covers.json"
REPORT_TAG = "layerscope.report"


def entry_of(tracked: Tracked) -> list[str | None]:
    """Name a run by its content. An id would differ from one MLflow store to the next.

    Thumbnails count, so a page that shows them never passes for that of a server without them.
    """
    tags = layout.TRIAL, layout.OUTCOME, layout.PROBES, layout.IMAGES, layout.CONTEXT
    return [tracked.data.tags.get(tag) for tag in tags]


def listed_runs(ledger: Ledger) -> list[Tracked]:
    runs = []
    for entry in read_json(TRACKED)["runs"]:
        same = [r for r in ledger.runs[entry[0]] if entry_of(r) == entry and not is_deleted(r)]
        if not same:
            raise LayerscopeError("MLflow lacks a run that `track` listed. Run `dvc repro` again.")
        runs.append(same[-1])
    return runs


def note_what_is_covered() -> None:
    write_json(COVERS, {"tracked": file_digest(TRACKED)})


def log_report(ledger: Ledger) -> None:
    """Attach the report to a run of its own, if it is up to date. There is one per set of runs."""
    covered = file_digest(TRACKED)
    if not (PAGE.exists() and COVERS.exists() and read_json(COVERS)["tracked"] == covered):
        return
    tracked = ledger.keyed(f"report-{covered}", "report")
    page = file_digest(PAGE)
    missing = tracked.data.tags.get(REPORT_TAG) != page or ledger.lacks(tracked, {PAGE.name: PAGE})
    if missing and not is_deleted(tracked):
        ledger.client.log_artifact(tracked.info.run_id, str(PAGE))
        ledger.tag(tracked, {REPORT_TAG: page})
