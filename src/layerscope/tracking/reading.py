"""Getting runs back out of MLflow, which is all that a report reads."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
from layerscope.history import EPOCHS, joined, read_history
from layerscope.profile import Profile
from layerscope.reports.sections import featured
from layerscope.runs import OWN_MODEL, Run
from layerscope.tracking import layout
from layerscope.tracking.location import check_reachable
from layerscope.tracking.own_runs import OwnRuns
from layerscope.tracking.writing import is_local

Item = TypeVar("Item")
PARALLEL_DOWNLOADS = 8
# Databricks refuses a search of more.
EXPERIMENTS_PER_SEARCH = 10
WITHOUT_SAMPLES = ("metrics.csv", "profile.json", "provenance.json", EPOCHS)


def search(
    client: MlflowClient, experiments: list[str], where: str, view: int = ViewType.ACTIVE_ONLY
) -> list[Tracked]:
    """Return every match, oldest first."""
    order, found = ["attributes.start_time ASC"], list[Tracked]()
    for start in range(0, len(experiments), EXPERIMENTS_PER_SEARCH):
        some = experiments[start : start + EXPERIMENTS_PER_SEARCH]
        found += _pages(partial(client.search_runs, some, where, view, order_by=order))
    return sorted(found, key=lambda tracked: tracked.info.start_time)


def _pages(ask: Callable[..., PagedList[Item]]) -> Iterator[Item]:
    token = None
    while True:
        yield from (page := ask(page_token=token))
        if not (token := page.token):
            return


def fetch_runs(
    client: MlflowClient, selected: Sequence[str] = (), where: str = "", experiment: str = ""
) -> list[Run]:
    """Return layerscope's runs: all, or those with these ids or names and that pass the filter.

    The name or id of a sweep, or of any other parent run, selects its children.
    """
    every = _pages(client.search_experiments)
    experiments = {found.name: found.experiment_id for found in every}
    if experiment and experiment not in experiments:
        raise LayerscopeError(
            f"There is no experiment {experiment!r}. {did_you_mean(experiment, experiments)}"
        )
    ids = [experiments[experiment]] if experiment else list(experiments.values())
    clauses = [f"tags.`{layout.STUDY}` != ''", *([where] if where else [])]
    found, own = search(client, ids, " and ".join(clauses)), OwnRuns(client)
    if selected:
        handles = [_handles(tracked, own.parent(tracked)) for tracked in found]
        for wanted in selected:
            if not any(wanted in each for each in handles):
                names = sorted({name for each in handles for name in each if not _is_id(name)})
                hint = did_you_mean(wanted, names) if names else ""
                raise LayerscopeError(f"No run has the id or name {wanted!r}. {hint}")
        found = [run for run, each in zip(found, handles, strict=True) if each & set(selected)]
    # Of a trial that was probed in two ways, the current run counts, unless ids say otherwise.
    latest = {_identity(tracked, selected): tracked for tracked in found}
    latest |= {
        _identity(tracked, selected): tracked
        for tracked in found
        if not tracked.data.tags.get(layout.SUPERSEDED_BY)
    }
    runs = read_runs(client, list(latest.values()))
    for run, tracked in zip(runs, latest.values(), strict=True):
        if layout.TRIAL not in tracked.data.tags:
            own.complete(run, tracked)
    return runs


def read_runs(client: MlflowClient, found: list[Tracked]) -> list[Run]:
    runs = list(map(described_run, found))
    # Samples are by far the largest files, and only these runs show theirs.
    shown = set(map(id, featured(runs)))
    whole = [run.study == OWN_MODEL or id(run) in shown for run in runs]
    remote = not all(is_local(client, tracked.info) for tracked in found)
    with ThreadPoolExecutor(PARALLEL_DOWNLOADS if remote else 1) as pool:
        list(pool.map(partial(_add_results, client), found, runs, whole))
    return runs


def _handles(tracked: Tracked, parent: Tracked | None) -> set[str]:
    tags = tracked.data.tags
    above = [tags.get("mlflow.parentRunId"), tags.get(layout.GROUP)]
    names = [run.info.run_name for run in (tracked, parent) if run]
    return {handle for handle in (tracked.info.run_id, *names, *above) if handle}


def _is_id(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{32}", name))


def _identity(tracked: Tracked, selected: Sequence[str]) -> object:
    tags, run_id = tracked.data.tags, tracked.info.run_id
    if layout.TRIAL not in tags or run_id in selected:
        return run_id
    return tags[layout.TRIAL], tags.get(layout.OUTCOME)


def described_run(tracked: Tracked) -> Run:
    """Return what a run's tags say of it, without its artifacts."""
    info, tags = tracked.info, tracked.data.tags
    summary = json.loads(tags[layout.SUMMARY])
    check_format(summary.pop("format"), Path(f"Run {info.run_id}"))
    run = Run(str(info.run_name).removesuffix(layout.SUPERSEDED), tags[layout.STUDY], **summary)
    context = json.loads(tags.get(layout.CONTEXT, "{}"))
    run.params, run.notes = run.params | context.get("params", {}), context.get("notes", [])
    run.group, run.searched = (
        tags.get(layout.TRIAL, "").partition("-")[0],
        context.get("searched", {}),
    )
    if run.status == "running" and info.status != "RUNNING":
        run.status, run.reason = "missing", "its training was interrupted"
    return run


def _add_results(client: MlflowClient, tracked: Tracked, run: Run, whole: bool) -> None:
    tags = tracked.data.tags
    if layout.PROBES_FAILED in tags:
        run.status, run.reason = "failed", f"Its probes failed. {tags[layout.PROBES_FAILED]}"
    elif layout.PROBES in tags:
        with TemporaryDirectory() as downloads:
            try:
                _read_artifacts(run, _artifacts(client, tracked, Path(downloads), whole), whole)
            except NewerFormatError:
                raise
            except (MlflowException, OSError, ValueError, KeyError, EOFError):
                # A server that has gone away is an error, and not a thousand lost artifacts.
                check_reachable(client.tracking_uri)
                run.status, run.reason = "missing", "its artifacts are lost or damaged"


def _read_artifacts(run: Run, folder: Path, whole: bool) -> None:
    profile = Profile.load(folder / layout.RESULTS_FOLDER, samples=whole)
    if (folder / layout.BASELINE_FOLDER).is_dir():
        profile.untrained = Profile.load(folder / layout.BASELINE_FOLDER, samples=False)
    for png in sorted((folder / layout.THUMBNAILS_FOLDER).glob("*/*.png")):
        profile.thumbnails[f"{png.parent.name}/{png.stem}"] = png.read_bytes()
    if run.study != OWN_MODEL:
        run.arrays = {path.stem: np.load(path) for path in sorted(folder.glob("*.npy"))}
    results = folder / layout.RESULTS_FOLDER
    if tables := [*results.glob(EPOCHS), *results.glob(f"{layout.STEPS_FOLDER}/*.csv")]:
        run.history = joined(map(read_history, tables))
    run.profile = profile


def _artifacts(client: MlflowClient, tracked: Tracked, downloads: Path, whole: bool) -> Path:
    """Return a folder with what the report needs of a run's artifacts."""
    uri = str(tracked.info.artifact_uri)
    if is_local(client, tracked.info):
        return Path(local_file_uri_to_path(uri))
    repository = get_artifact_repository(uri, tracking_uri=client.tracking_uri)
    present = [item.path for item in repository.list_artifacts("")]
    if whole:
        # A profile can share its run with the user's checkpoints, which must not be fetched.
        ours = (layout.RESULTS_FOLDER, layout.BASELINE_FOLDER, layout.THUMBNAILS_FOLDER)
        paths = [path for path in present if path in ours]
    else:
        results = (item.path for item in repository.list_artifacts(layout.RESULTS_FOLDER))
        paths = [path for path in results if path.rpartition("/")[2] in WITHOUT_SAMPLES]
    if tracked.data.tags[layout.STUDY] != OWN_MODEL:
        paths += [path for path in present if path.endswith(".npy")]
    for path in paths:
        repository.download_artifacts(path, str(downloads))
    return downloads
