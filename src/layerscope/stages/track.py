"""Add to MLflow and Optuna whatever they lack, and list what the report is to cover."""

import json
from typing import Any

from layerscope.console import progress
from layerscope.files import write_json
from layerscope.pipeline.ledger import is_deleted
from layerscope.pipeline.report_runs import entry_of, log_report
from layerscope.pipeline.studies import StudyPlan
from layerscope.pipeline.views import Views
from layerscope.project.paths import TRACKED
from layerscope.project.prepared import read_prepared
from layerscope.project.schema import Params
from layerscope.project.store import Store
from layerscope.project.trials import STAGE_OF_STUDY, read_index, read_trials
from layerscope.stages import run_stage
from layerscope.tracking import layout
from layerscope.tracking.client import tracking_errors


@tracking_errors()
def main(params: Params) -> None:
    views = Views()
    trials = read_trials(*STAGE_OF_STUDY.values())
    probes, of_trial = Store.of("probes"), read_index("probes")["of_trial"]
    runs, prepared = [], read_prepared()
    with progress("Tracking", len(trials)) as advance:
        for trial in trials:
            probed = probes.folder(key) if (key := of_trial.get(trial.fingerprint)) else None
            tracked = views.ledger.record(trial, probed, params.probes.upload_images)
            if not is_deleted(tracked):
                context = {"notes": prepared[trial.data].notes, "params": _probe_settings(params)}
                views.ledger.tag(tracked, {layout.CONTEXT: json.dumps(context)})
            runs.append((trial, tracked))
            advance(1)

    for name, described in read_index("sweep")["studies"].items():
        plan = StudyPlan(**described)
        own = [
            (trial, run) for trial, run in runs if (trial.study, trial.group) == ("oyallon", name)
        ]
        for trial, tracked in own:
            views.link(trial, tracked, plan)

    views.ledger.close_abandoned_runs()
    listed = [entry_of(run) for _, run in runs if not is_deleted(run)]
    deleted = [trial.name for trial, run in runs if is_deleted(run)]
    write_json(TRACKED, {"runs": listed, "deleted": deleted})
    # If the report was pulled, its stage will not run.
    log_report(views.ledger)


def _probe_settings(params: Params) -> dict[str, Any]:
    """Those that are not the defaults, so that a report keeps runs apart that differ in them."""
    chosen = params.probes.model_dump(include={"max_rows", "seed", "svm_c"}, exclude_defaults=True)
    return {f"probes.{name}": value for name, value in chosen.items()}


if __name__ == "__main__":
    run_stage(main)
