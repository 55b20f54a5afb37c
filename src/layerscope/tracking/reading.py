"""Getting runs back out of MLflow, which is all that a report reads."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Run as Tracked
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.entities import PagedList
from mlflow.utils.file_utils import local_file_uri_to_path

from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.files import NewerFormatError, check_format
from layerscope.profile import Profile
from layerscope.runs import OWN_MODEL, Run
from layerscope.tracking import layout
from layerscope.tracking.location import check_reachable
from layerscope.tracking.writing import is_local

Item = TypeVar("Item")
PARALLEL_DOWNLOADS = 8
WITHOUT_SAMPLES = ("metrics.csv", "profile.json", "provenance.json")


def search(
    client: MlflowClient, experiments: list[str], where: str, view: int = ViewType.ACTIVE_ONLY
) -> Iterator[Tracked]:
    """Yield every match, oldest first."""
    order = ["attributes.start_time ASC"]
    return _pages(
        lambda token: client.search_runs(experiments, where, view, order_by=order, page_token=token)
    )


def _pages(ask: Callable[[str | None], PagedList[Item]]) -> Iterator[Item]:
    token = None
    while True:
        yield from (page := ask(token))
        if not (token := page.token):
            return


def fetch_runs(
    client: MlflowClient, selected: Sequence[str] = (), where: str = "", experiment: str = ""
) -> list[Run]:
    """Return layerscope's runs: all, or those with these ids or names and that pass the filter.

    A sweep's name or id selects its trials.
    """
    every = _pages(lambda token: client.search_experiments(page_token=token))
    experiments = {found.name: found.experiment_id for found in every}
    if experiment and experiment not in experiments:
        raise LayerscopeError(
            f"There is no experiment {experiment!r}. {did_you_mean(experiment, experiments)}"
        )
    ids = [experiments[experiment]] if experiment else list(experiments.values())
    clauses = [f"tags.`{layout.STUDY}` != ''", *([where] if where else [])]
    found = list(search(client, ids, " and ".join(clauses)))
    for wanted in selected:
        if not any(wanted in _handles(tracked) for tracked in found):
            hint = did_you_mean(wanted, (str(tracked.info.run_name) for tracked in found))
            raise LayerscopeError(f"No run has the id or name {wanted!r}. {hint if found else ''}")
    if selected:
        found = [tracked for tracked in found if _handles(tracked) & set(selected)]
    # A trial that was probed again with other results has a newer run, unless ids say otherwise.
    latest = {_identity(tracked, selected): tracked for tracked in found}
    return read_runs(client, list(latest.values()))


def read_runs(client: MlflowClient, found: list[Tracked]) -> list[Run]:
    remote = not all(is_local(client, tracked.info) for tracked in found)
    with ThreadPoolExecutor(PARALLEL_DOWNLOADS if remote else 1) as pool:
        return list(pool.map(lambda tracked: _read(client, tracked), found))


def _handles(tracked: Tracked) -> set[str]:
    tags = tracked.data.tags
    parent = tags.get("mlflow.parentRunId", ""), tags.get(layout.GROUP, "")
    return {tracked.info.run_id, str(tracked.info.run_name), *parent} - {""}


def _identity(tracked: Tracked, selected: Sequence[str]) -> object:
    tags, run_id = tracked.data.tags, tracked.info.run_id
    if layout.TRIAL not in tags or run_id in selected:
        return run_id
    return tags[layout.TRIAL], tags.get(layout.OUTCOME)


def _read(client: MlflowClient, tracked: Tracked) -> Run:
    info, tags = tracked.info, tracked.data.tags
    summary = json.loads(tags[layout.SUMMARY])
    check_format(summary.pop("format"), Path(f"Run {info.run_id}"))
    run = Run(str(info.run_name), tags[layout.STUDY], **summary)
    context = json.loads(tags.get(layout.CONTEXT, "{}"))
    run.params, run.notes = run.params | context.get("params", {}), context.get("notes", [])
    run.group = tags.get(layout.TRIAL, "").partition("-")[0]
    if run.status == "running" and info.status != "RUNNING":
        run.status, run.reason = "missing", "its training was interrupted"
    if layout.PROBES_FAILED in tags:
        run.status, run.reason = "failed", f"Its probes failed. {tags[layout.PROBES_FAILED]}"
    elif layout.PROBES in tags:
        with TemporaryDirectory() as downloads:
            try:
                _read_artifacts(run, _artifacts(client, tracked, Path(downloads)))
            except NewerFormatError:
                raise
            except (MlflowException, OSError, ValueError, KeyError, EOFError):
                # A server that has gone away is an error, and not a thousand lost artifacts.
                check_reachable(client.tracking_uri)
                run.status, run.reason = "missing", "its artifacts are lost or damaged"
    return run


def _read_artifacts(run: Run, folder: Path) -> None:
    # Only a model's section shows samples.
    profile = Profile.load(folder / layout.RESULTS_FOLDER, samples=run.study == OWN_MODEL)
    if (folder / layout.BASELINE_FOLDER).is_dir():
        profile.untrained = Profile.load(folder / layout.BASELINE_FOLDER, samples=False)
    for png in sorted((folder / layout.THUMBNAILS_FOLDER).glob("*/*.png")):
        profile.thumbnails[f"{png.parent.name}/{png.stem}"] = png.read_bytes()
    if run.study != OWN_MODEL:
        run.arrays = {path.stem: np.load(path) for path in sorted(folder.glob("*.npy"))}
    run.profile = profile


def _artifacts(client: MlflowClient, tracked: Tracked, downloads: Path) -> Path:
    """Return a folder with what the report needs of a run's artifacts."""
    uri = str(tracked.info.artifact_uri)
    if is_local(client, tracked.info):
        return Path(local_file_uri_to_path(uri))
    repository = get_artifact_repository(uri, tracking_uri=client.tracking_uri)
    present = [item.path for item in repository.list_artifacts("")]
    if tracked.data.tags[layout.STUDY] == OWN_MODEL:
        # A profile can share its run with the user's checkpoints, which must not be fetched.
        ours = (layout.RESULTS_FOLDER, layout.BASELINE_FOLDER, layout.THUMBNAILS_FOLDER)
        paths = [path for path in present if path in ours]
    else:
        paths = [f"{layout.RESULTS_FOLDER}/{name}" for name in WITHOUT_SAMPLES]
        paths += [path for path in present if path.endswith(".npy")]
    for path in paths:
        repository.download_artifacts(path, str(downloads))
    return downloads
