"""Logging a user's profile, next to whatever else they track."""

from contextlib import nullcontext

import mlflow

from layerscope.runs import Run
from layerscope.tracking import layout
from layerscope.tracking.client import configure_mlflow, tracking_errors
from layerscope.tracking.location import check_reachable
from layerscope.tracking.writing import is_local, log, log_results, summary_tags


def log_profile(run: Run, *, step: int | None = None, images: bool | None = None) -> str:
    """Log into the active run or a new one. A run holds one profile; more become its children."""
    configure_mlflow()
    with tracking_errors():
        check_reachable(mlflow.get_tracking_uri())
        client = mlflow.MlflowClient()
        active = mlflow.active_run()
        name = run.name if step is None else f"{run.name} at step {step}"
        params = run.params | ({} if step is None else {"step": step})
        taken = active and layout.STUDY in client.get_run(active.info.run_id).data.tags
        in_place = active and step is None and not taken
        opened = nullcontext(active) if in_place else mlflow.start_run(run_name=name, nested=True)
        with opened as target:
            assert target is not None
            info = target.info
            # Parameters cannot change, and the user's own come first.
            theirs = client.get_run(info.run_id).data.params
            log(client, info, params={k: v for k, v in params.items() if k not in theirs})
            log_results(client, info, run, is_local(client, info) if images is None else images)
            described = Run(name, run.study, params=params, scores=run.scores)
            log(client, info, tags=summary_tags(described) | {layout.PROBES: "logged"})
            return info.run_id
