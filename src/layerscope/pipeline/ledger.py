"""MLflow as a view of the result files: whatever is missing gets logged, and nothing twice."""

import os
import posixpath
import socket
from collections import defaultdict
from pathlib import Path
from typing import Any

import psutil
from mlflow.entities import LifecycleStage, ViewType
from mlflow.entities import Run as Tracked
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from layerscope.files import read_json
from layerscope.pipeline.outcomes import read_outcome, trial_folder
from layerscope.project.fingerprints import digest, file_digest
from layerscope.project.paths import FAILURE, PROVENANCE, WEIGHTS, root
from layerscope.project.trials import Trial
from layerscope.results import ProbeResults
from layerscope.runs import Run
from layerscope.tracking import layout
from layerscope.tracking.client import connect, experiment_id
from layerscope.tracking.location import tracking_uri
from layerscope.tracking.reading import search
from layerscope.tracking.writing import Point, is_local, log, log_results, summary_tags

OWNER = "layerscope.owner"  # the host and process that last wrote to an unfinished run
STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
MEASURED = ("images_per_second", "seconds", "peak_gpu_memory_bytes")
SENT_UNCHANGED = (WEIGHTS, "metrics.csv", "report.html")


def is_deleted(tracked: Tracked) -> bool:
    return tracked.info.lifecycle_stage == LifecycleStage.DELETED


class Ledger:
    """A run is finished once it has the OUTCOME tag, and probed once it has the PROBES tag.

    Each tag is written last, so a run that lacks it is simply logged to again.
    """

    def __init__(self) -> None:
        self.client = connect(tracking_uri(root()))
        self.experiment = experiment_id(self.client, root())
        self.runs: dict[str, list[Tracked]] = defaultdict(list)
        for tracked in self._search("!= ''"):
            self.runs[tracked.data.tags[layout.TRIAL]].append(tracked)
        self.logged_epochs: dict[tuple[str, str], int] = defaultdict(int)
        self.live: dict[str, Tracked] = {}

    def keyed(self, key: str, name: str) -> Tracked:
        """Return the one run with this key, such as a sweep's parent. It only holds things."""
        if not self.runs[key] and not self._refresh(key):
            self._create(key, name, {})
        tracked = self.runs[key][0]
        if tracked.info.status != "FINISHED" and not is_deleted(tracked):
            self.client.set_terminated(tracked.info.run_id)
            self._refresh(key)
        return tracked

    def show_progress(self, trial: Trial, curves: dict[str, list[float]]) -> None:
        if trial.key not in self.live:
            # If this work has a run already, only the weights can tell whether it needs another.
            earlier = self._refresh(trial.key)
            if any(layout.OUTCOME in run.data.tags or is_deleted(run) for run in earlier):
                return
            self.live[trial.key] = self._open(trial)
        self._log_curves(self.live[trial.key], curves)

    def record(self, trial: Trial, probed: Path | None = None, images: bool = False) -> Tracked:
        """Log a finished trial, with its probes if they are given. The run may be a deleted one."""
        self.live.pop(trial.key, None)
        outcome = digest(read_outcome(trial))
        probes = _probes_digest(trial, probed) if probed else None
        tracked = self._matching(self.runs[trial.key], outcome, probes)
        tracked = tracked or self._matching(self._refresh(trial.key), outcome, probes)
        if tracked and is_deleted(tracked):
            return tracked
        files = {name: trial_folder(trial) / name for name in (WEIGHTS, layout.RECEPTIVE_FIELDS)}
        if tracked is None or self.lacks(tracked, files):
            tracked = tracked or self._open(trial)
            self._log_outcome(tracked, trial, outcome)
        if probed and (probed / FAILURE).exists():
            reason = read_json(probed / FAILURE)["reason"]
            self.tag(tracked, {layout.PROBES_FAILED: reason, layout.PROBES: probes})
        elif probed:
            images = images or is_local(self.client, tracked.info)
            done = {layout.IMAGES: True} if images and trial.study == "model" else {}
            logged = {*done, layout.PROBES} <= tracked.data.tags.keys()
            if not logged or self.lacks(tracked, _probe_artifacts(probed, images)):
                self._log_probes(tracked, trial, probed, images)
                self.tag(tracked, done | {layout.PROBES: probes})
        return tracked

    def tag(self, tracked: Tracked, tags: dict[str, Any]) -> None:
        known = tracked.data.tags
        if changed := {name: str(v) for name, v in tags.items() if known.get(name) != str(v)}:
            log(self.client, tracked.info, tags=changed)
            known.update(changed)

    def lacks(self, tracked: Tracked, files: dict[str, Path]) -> bool:
        """Whether the store has lost or cut one of these artifacts, given with their originals."""
        repository = get_artifact_repository(
            str(tracked.info.artifact_uri), tracking_uri=self.client.tracking_uri
        )
        files = {name: file for name, file in files.items() if file.exists()}
        folders = {posixpath.dirname(name) for name in files}
        sizes = {
            i.path: i.file_size for folder in folders for i in repository.list_artifacts(folder)
        }
        return any(
            name not in sizes
            or (file.name in SENT_UNCHANGED and sizes[name] != file.stat().st_size)
            for name, file in files.items()
        )

    def close_abandoned_runs(self) -> None:
        """End this process's open runs, and those whose process on this machine is gone.

        The store is asked, since Ctrl-C can come between creating a run and noting it here.
        """
        for tracked in self._search("!= '' and attributes.status = 'RUNNING'"):
            host, _, process = tracked.data.tags.get(OWNER, "").rpartition(":")
            ours = host == socket.gethostname() and not is_deleted(tracked)
            if ours and (int(process) == os.getpid() or not psutil.pid_exists(int(process))):
                self.client.set_terminated(tracked.info.run_id, "KILLED")

    def _search(self, condition: str) -> list[Tracked]:
        where = f"tags.`{layout.TRIAL}` {condition}"
        return list(search(self.client, [self.experiment], where, ViewType.ALL))

    def _refresh(self, key: str) -> list[Tracked]:
        """Ask again before creating anything, since a colleague may have logged it meanwhile."""
        self.runs[key] = self._search(f"= '{key}'")
        return self.runs[key]

    @staticmethod
    def _matching(runs: list[Tracked], outcome: str, probes: str | None) -> Tracked | None:
        """Metrics cannot be replaced, so other probe results need another run."""
        same = [run for run in runs if run.data.tags.get(layout.OUTCOME) == outcome]
        fitting = [
            run for run in same if not probes or run.data.tags.get(layout.PROBES, probes) == probes
        ]
        if fitting:
            return min(reversed(fitting), key=is_deleted)
        # Other results of a deleted trial, or the end of one deleted as it ran, stay out too.
        related = same or [run for run in runs if layout.OUTCOME not in run.data.tags]
        return related[-1] if related and all(map(is_deleted, related)) else None

    def _create(self, key: str, name: str, tags: dict[str, str]) -> Tracked:
        tags = tags | {layout.TRIAL: key} | _owner()
        self.runs[key].append(self.client.create_run(self.experiment, tags=tags, run_name=name))
        return self.runs[key][-1]

    def _open(self, trial: Trial) -> Tracked:
        """Return the trial's unfinished run, or a new one."""
        for tracked in self.runs[trial.key]:
            if layout.OUTCOME not in tracked.data.tags and not is_deleted(tracked):
                self.tag(tracked, _owner())
                self.client.update_run(tracked.info.run_id, "RUNNING")
                break
        else:
            parent = self.keyed(trial.group_key, trial.group).info.run_id
            tags = summary_tags(Run(trial.name, trial.study, "running", params=trial.params))
            tags |= {"mlflow.parentRunId": parent, layout.GROUP: trial.group}
            tracked = self._create(trial.key, trial.name, tags)
        log(self.client, tracked.info, params=trial.params | tracked.data.params)
        return tracked

    def _log_curves(self, tracked: Tracked, curves: dict[str, list[float]]) -> None:
        points: list[Point] = []
        for name, curve in curves.items():
            done = self.logged_epochs[tracked.info.run_id, name]
            points += [(name, epoch, value) for epoch, value in enumerate(curve[done:], done + 1)]
            self.logged_epochs[tracked.info.run_id, name] = max(done, len(curve))
        if points:
            log(self.client, tracked.info, points)

    def _log_outcome(self, tracked: Tracked, trial: Trial, outcome_digest: str) -> None:
        folder, outcome, info = trial_folder(trial), read_outcome(trial), tracked.info
        provenance = read_json(folder / PROVENANCE)
        scores = outcome["scores"] | {k: provenance.pop(k) for k in MEASURED if k in provenance}
        run = Run(
            trial.name, trial.study, outcome["status"], outcome["reason"], trial.params, scores
        )
        self._log_curves(tracked, outcome["curves"])
        if commit := provenance.pop("git_commit"):
            provenance["mlflow.source.git.commit"] = commit
        if run.reason:
            provenance["mlflow.note.content"] = run.reason
        points = [(key, 0, value) for key, value in scores.items() if key not in outcome["curves"]]
        log(self.client, info, points, tags=provenance | summary_tags(run))
        for name in (WEIGHTS, layout.RECEPTIVE_FIELDS):
            if (folder / name).exists():
                self.client.log_artifact(info.run_id, str(folder / name))
        self.client.set_terminated(info.run_id, STATUSES[run.status])
        self.tag(tracked, {layout.OUTCOME: outcome_digest})

    def _log_probes(self, tracked: Tracked, trial: Trial, probed: Path, images: bool) -> None:
        results = ProbeResults.load(probed)
        thumbnails = {png.stem.replace("-", "/"): png.read_bytes() for png in probed.glob("*.png")}
        run = Run(trial.name, trial.study, results=results, thumbnails=thumbnails)
        log_results(self.client, tracked.info, run, images)
        self.tag(tracked, {f"probes.{name}": v for name, v in results.provenance.items()})


def _probes_digest(trial: Trial, probed: Path) -> str:
    """A model's page names its samples, so renamed files are another result."""
    names = ["metrics.csv", *(["samples.csv"] if trial.study == "model" else [])]
    names = [FAILURE] if (probed / FAILURE).exists() else names
    return digest([file_digest(probed / name) for name in names])


def _probe_artifacts(probed: Path, images: bool) -> dict[str, Path]:
    names = "metrics.csv", "samples.csv", "profile.json", PROVENANCE
    pictures = probed.glob("*.png") if images else ()
    return {f"{layout.RESULTS_FOLDER}/{name}": probed / name for name in names} | {
        f"{layout.THUMBNAILS_FOLDER}/{png.name.replace('-', '/')}": png for png in pictures
    }


def _owner() -> dict[str, str]:
    return {OWNER: f"{socket.gethostname()}:{os.getpid()}"}
