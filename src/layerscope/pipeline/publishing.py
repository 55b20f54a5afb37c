"""From the result files to MLflow and Optuna, and from MLflow to the report."""

import json
from collections import defaultdict

from layerscope.console import progress, say
from layerscope.files import file_digest, read_json, write_json
from layerscope.options import PROBING
from layerscope.pipeline.manifests import known_md5
from layerscope.pipeline.outcomes import trial_folder
from layerscope.pipeline.paths import PREPARED, REPORTS, TRACKED, root
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.schema import Params
from layerscope.pipeline.store import Store
from layerscope.pipeline.trials import TRIAL_STAGES, read_index, read_trials
from layerscope.reports.page import write_report
from layerscope.studies import STUDIES
from layerscope.tracking import layout
from layerscope.tracking.client import tracking_errors
from layerscope.tracking.ledger import Ledger, Probed, content_of, is_deleted
from layerscope.tracking.lineage import describe_sweep, name_data
from layerscope.tracking.optuna_view import OptunaPlan
from layerscope.tracking.reading import read_runs
from layerscope.tracking.views import Views

PAGE = REPORTS / "report.html"
# It holds the hash of the list of runs that the page was built from.
COVERS = REPORTS / "covers.json"


@tracking_errors()
def track_results(params: Params) -> None:
    views, prepared, trials = Views(root()), read_prepared(), read_trials(*TRIAL_STAGES)
    probes, of_trial = Store.of("probes"), read_index("probes")["of_trial"]
    plans = {name: OptunaPlan(**plan) for name, plan in read_index("sweep")["studies"].items()}
    listed, deleted, by_parent = [], [], defaultdict(list)
    # DVC's cache and its remotes name the file by this hash.
    hashes = {name: known_md5(data.path) for name, data in prepared.items()}
    with progress("Tracking", len(trials)) as advance:
        for trial in trials:
            key = of_trial.get(trial.fingerprint)
            probed: Probed = probes.folder(key) if key else False
            plan = plans[trial.group] if trial.stage == "sweep" else None
            tracked = views.record(
                trial, trial_folder(trial), plan, probed, params.probes.upload_images
            )
            if is_deleted(tracked):
                deleted.append(trial.name)
            else:
                # A report keeps apart the runs that were probed with other settings.
                chosen = params.options_for(trial).chosen(PROBING)
                settings = {f"probes.{name}": chosen[name] for name in chosen if name != "probes"}
                data = prepared[trial.data]
                context = {"notes": data.notes, "params": settings, "searched": trial.searched}
                views.ledger.tag(tracked, {layout.CONTEXT: json.dumps(context)})
                if md5 := hashes[trial.data]:
                    path = f"{PREPARED.as_posix()}/{data.key}{data.path.suffix}"
                    name_data(views.ledger, tracked, data.name, path, md5)
                views.ledger.supersede(views.ledger.runs[trial.key], tracked)
                listed.append(content_of(tracked))
                by_parent[trial.group_key].append(tracked)
            advance(1)
    for key, children in by_parent.items():
        describe_sweep(views.ledger, key, children)
    for name, plan in plans.items():
        if plan.name in views.studies:
            views.studies[plan.name].mark_as_current(name)
    views.ledger.close_abandoned_runs()
    write_json(TRACKED, {"runs": listed, "deleted": deleted})
    # If the report was pulled, its stage will not run.
    if PAGE.exists() and COVERS.exists() and read_json(COVERS)["tracked"] == file_digest(TRACKED):
        views.ledger.attach_report(PAGE, file_digest(TRACKED))


@tracking_errors()
def build_report(_: Params) -> None:
    from layerscope.tracking.importances import add_importances

    ledger, tracked = Ledger(root()), read_json(TRACKED)
    runs = read_runs(ledger.client, list(map(ledger.with_content, tracked["runs"])))
    deleted = ", ".join(tracked.get("deleted", ()))
    notes = [f"Left out, because they are deleted in MLflow: {deleted}."] if deleted else []
    add_importances(runs)
    write_report(runs, REPORTS, STUDIES, notes)
    write_json(COVERS, {"tracked": file_digest(TRACKED)})
    ledger.attach_report(PAGE, file_digest(TRACKED))
    say(f"The report is {PAGE}. `layerscope ui` opens MLflow and optuna-dashboard.")
