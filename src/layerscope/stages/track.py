"""Add to MLflow and Optuna whatever they lack, and list what the report is to cover."""

from layerscope.console import progress
from layerscope.files import write_json
from layerscope.pipeline.ledger import is_deleted
from layerscope.pipeline.report_runs import entry_of, log_report
from layerscope.pipeline.studies import StudyPlan
from layerscope.pipeline.views import Views
from layerscope.project.paths import TRACKED
from layerscope.project.schema import Params
from layerscope.project.store import Store
from layerscope.project.trials import STAGE_OF_STUDY, read_index, read_trials
from layerscope.stages import run_stage
from layerscope.tracking.client import tracking_errors


@tracking_errors()
def main(params: Params) -> None:
    views = Views()
    trials = read_trials(*STAGE_OF_STUDY.values())
    probes, of_trial = Store.of("probes"), read_index("probes")["of_trial"]
    runs = []
    with progress("Tracking", len(trials)) as advance:
        for trial in trials:
            probed = probes.folder(key) if (key := of_trial.get(trial.fingerprint)) else None
            runs.append((trial, views.ledger.record(trial, probed, params.probes.upload_images)))
            advance(1)

    for name, described in read_index("sweep")["studies"].items():
        plan = StudyPlan(**described)
        own = [
            (trial, run) for trial, run in runs if (trial.study, trial.group) == ("oyallon", name)
        ]
        views.study(plan).restart_unless_it_names({t.fingerprint: r.info.run_id for t, r in own})
        for trial, tracked in own:
            views.link(trial, tracked, plan)

    views.ledger.close_abandoned_runs()
    write_json(TRACKED, {"runs": [entry_of(run) for _, run in runs if not is_deleted(run)]})
    # If the report was pulled, its stage will not run.
    log_report(views.ledger)


if __name__ == "__main__":
    run_stage(main)
