"""Logging a user's profiles, next to whatever else they track."""

import mlflow
from mlflow.entities import RunInfo
from mlflow.tracking.context.registry import resolve_tags
from mlflow.tracking.fluent import _get_experiment_id
from mlflow.utils.mlflow_tags import MLFLOW_GIT_COMMIT, MLFLOW_PARENT_RUN_ID, MLFLOW_USER

from layerscope.csv_files import as_csv
from layerscope.history import at_step, curve_points
from layerscope.profile import Profile
from layerscope.runs import Run
from layerscope.tracking import layout
from layerscope.tracking.client import connect, tracking_errors
from layerscope.tracking.location import check_reachable
from layerscope.tracking.notes import note_tags, profile_note
from layerscope.tracking.writing import is_local, log, log_files, log_results, summary_tags

# The PROBES tag of a run whose profile a later one may replace, since it has no metrics by layer.
MONITORED = "monitored"


@tracking_errors()
def log_profile(profile: Profile, *, step: int | None = None, images: bool | None = None) -> str:
    """Log into the active run or a new one. A run holds one profile; more become its children."""
    uri, active = mlflow.get_tracking_uri(), mlflow.active_run()
    if active:
        check_reachable(uri)
    client = mlflow.MlflowClient() if active else connect(uri)
    # MLflow's list cuts a long name short, so the step comes first.
    name = profile.name if step is None else f"step {step}: {profile.name}"
    params = profile.params | ({} if step is None else {"step": step})
    target = client.get_run(active.info.run_id) if active else None
    if active and step is not None:
        log(client, active.info, curve_points(at_step(profile, step), profile.metrics))
    if is_new := target is None or step is not None or _holds_a_profile(target):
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
        log_results(client, info, Run(name, params=params, profile=shared), shared.files())
        log(client, info, tags=note_tags(target.data.tags, profile_note(profile)))
        _mark(client, info, params, "logged")
        status = "FINISHED"
    finally:
        if is_new:
            client.set_terminated(info.run_id, status)
    return info.run_id


@tracking_errors()
def log_step(
    profile: Profile, step: int, client: mlflow.MlflowClient, run_id: str, curves: bool
) -> None:
    """Keep in a run what a report on it needs, and add the step to its curves if asked."""
    check_reachable(client.tracking_uri)
    tracked, table = client.get_run(run_id), at_step(profile, step)
    if curves:
        log(client, tracked.info, curve_points(table, profile.metrics))
    # A file for each step, so that a resumed training loses none of the earlier ones.
    files = {f"{layout.STEPS_FOLDER}/{step}.csv": as_csv(table)}
    if is_free := not _holds_a_profile(tracked):
        files |= profile.shareable(with_images=False).files()
    log_files(client, tracked.info, {f"{layout.RESULTS_FOLDER}/{k}": v for k, v in files.items()})
    if is_free:
        _mark(client, tracked.info, profile.params, MONITORED)


def _holds_a_profile(tracked: mlflow.entities.Run) -> bool:
    return tracked.data.tags.get(layout.PROBES, MONITORED) != MONITORED


def _mark(client: mlflow.MlflowClient, info: RunInfo, params: dict[str, object], how: str) -> None:
    """Written last, since these tags say that the run's artifacts are whole."""
    log(client, info, tags=summary_tags(Run("", params=params)) | {layout.PROBES: how})
