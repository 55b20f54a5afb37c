"""Build the report from MLflow alone."""

from layerscope.console import say
from layerscope.files import read_json
from layerscope.pipeline.ledger import Ledger
from layerscope.pipeline.report_runs import PAGE, listed_runs, log_report, note_what_is_covered
from layerscope.project.paths import REPORTS, TRACKED
from layerscope.project.schema import Params
from layerscope.reports.page import write_report
from layerscope.stages import run_stage
from layerscope.tracking.client import tracking_errors
from layerscope.tracking.reading import read_runs


@tracking_errors()
def main(_: Params) -> None:
    ledger = Ledger()
    deleted = read_json(TRACKED).get("deleted")
    notes = (
        [f"Left out, because they are deleted in MLflow: {', '.join(deleted)}."] if deleted else []
    )
    write_report(read_runs(ledger.client, listed_runs(ledger)), REPORTS, notes)
    note_what_is_covered()
    log_report(ledger)
    say(f"The report is {PAGE}. `layerscope ui` opens MLflow and optuna-dashboard.")


if __name__ == "__main__":
    run_stage(main)
