"""Logging a user's profile, next to whatever else they track."""

import mlflow
from mlflow.tracking.context.registry import resolve_tags
from mlflow.tracking.fluent import _get_experiment_id
from mlflow.utils.mlflow_tags import MLFLOW_GIT_COMMIT, MLFLOW_PARENT_RUN_ID, MLFLOW_USER

from layerscope.profile import Profile
from layerscope.runs import Run
from layerscope.tracking import layout
from layerscope.tracking.client import connect, tracking_errors
from layerscope.tracking.location import check_reachable
from layerscope.tracking.writing import is_local, log, log_results, summary_tags


@tracking_errors()
def log_profile(profile: Profile, *, step: int | None = None, images: bool | None = None) -> str:
    """Log into the active run or a new one. A run holds one profile; more become its children."""
    uri, active = mlflow.get_tracking_uri(), mlflow.active_run()
    if active:
        check_reachable(uri)
    client = mlflow.MlflowClient() if active else connect(uri)
    name = profile.name if step is None else f"{profile.name} at step {step}"
    params = profile.params | ({} if step is None else {"step": step})
    target = client.get_run(active.info.run_id) if active else None
    if is_new := target is None or step is not None or layout.STUDY in target.data.tags:
        # MLflow's other tags name the script by its absolute path.
        tags = {k: v for k, v in resolve_tags().items() if k in (MLFLOW_USER, MLFLOW_GIT_COMMIT)}
        tags |= {MLFLOW_PARENT_RUN_ID: active.info.run_id} if active else {}
        experiment = active.info.experiment_id if active else _get_experiment_id()
        target = client.create_run(str(experiment), tags=tags, run_name=name)
    assert target is not None
    info, status = target.info, "FAILED"
    try:
        # Parameters cannot change, and the user's own come first.
        log(client, info, params={k: v for k, v in params.items() if k not in target.data.params})
        shared = profile.shareable(is_local(client, info) if images is None else images)
        log_results(client, info, profile, shared.files())
        described = Run(name, params=params)
        log(client, info, tags=summary_tags(described) | {layout.PROBES: "logged"})
        status = "FINISHED"
    finally:
        if is_new:
            client.set_terminated(info.run_id, status)
    return info.run_id
