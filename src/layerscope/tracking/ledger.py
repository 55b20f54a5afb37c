"""MLflow as a view of the result files: whatever is missing gets logged, and nothing twice."""

import os
import posixpath
import socket
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import psutil
from mlflow.entities import LifecycleStage, ViewType
from mlflow.entities import Run as Tracked
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME

from layerscope.errors import LayerscopeError
from layerscope.files import FAILURE, OUTCOME, PROVENANCE, WEIGHTS, digest, file_digest, read_json
from layerscope.history import EPOCHS, read_history
from layerscope.outputs import PROFILE_FILES, listed_pictures
from layerscope.profile import Profile
from layerscope.runs import OWN_MODEL, Run, Trial
from layerscope.tracking import layout
from layerscope.tracking.client import connect, experiment_id
from layerscope.tracking.location import page_of, tracking_uri
from layerscope.tracking.notes import note_tags, plain, profile_note
from layerscope.tracking.reading import described_run, search
from layerscope.tracking.writing import Point, is_local, log, log_results, summary_tags

OWNER = "layerscope.owner"  # the host and process that last wrote to an unfinished run
STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
MEASURED = ("images_per_second", "seconds", "peak_gpu_memory_bytes")
SENT_UNCHANGED = (WEIGHTS, "metrics.csv", "profile.json", EPOCHS)
# The folder of a trial's probe results, False if it gets none, or None if they are still to come.
Probed = Path | Literal[False] | None


def is_deleted(tracked: Tracked) -> bool:
    return tracked.info.lifecycle_stage == LifecycleStage.DELETED


def run_page(tracked: Tracked, below: str = "") -> str:
    """Return its address within MLflow's interface."""
    return page_of(tracked.info.experiment_id, f"/{tracked.info.run_id}{below}")


def content_of(tracked: Tracked) -> list[str | None]:
    """Name a run by its content. An id would differ from one MLflow store to the next.

    Thumbnails count, so a page that shows them never passes for that of a server without them.
    """
    tags = layout.TRIAL, layout.OUTCOME, layout.PROBES, layout.IMAGES, layout.CONTEXT
    return [tracked.data.tags.get(tag) for tag in tags]


class Ledger:
    """A run is finished once it has the OUTCOME tag, and probed once it has the PROBES tag.

    Each tag is written last, so a run that lacks it is simply logged to again.
    """

    def __init__(self, project: Path) -> None:
        self.client = connect(tracking_uri(project))
        self.experiment = experiment_id(self.client, project)
        self.runs: dict[str, list[Tracked]] = defaultdict(list)
        for tracked in self._search("!= ''"):
            self.runs[tracked.data.tags[layout.TRIAL]].append(tracked)
        self.logged_epochs: dict[tuple[str, str], int] = defaultdict(int)
        self.live: dict[str, Tracked] = {}

    def with_content(self, content: list[str | None]) -> Tracked:
        same = [
            r for r in self.runs[str(content[0])] if content_of(r) == content and not is_deleted(r)
        ]
        if not same:
            raise LayerscopeError("MLflow lacks a run that `track` listed. Run `dvc repro` again.")
        return same[-1]

    def attach_report(self, page: Path, covered: str) -> None:
        """There is one run named `report` for each set of runs that a report has covered."""
        tracked, content = self._holder(f"report-{covered}", "report"), file_digest(page)
        is_there = tracked.data.tags.get(layout.REPORT) == content
        if not is_deleted(tracked) and (not is_there or self._lacks(tracked, {page.name: page})):
            self.client.log_artifact(tracked.info.run_id, str(page))
            self.tag(tracked, {layout.REPORT: content})
        if not is_deleted(tracked):
            address = run_page(tracked, f"/artifacts/{page.name}")
            self.note(tracked, f"Open [{page.name}]({address}).")
            reports = [r for key, runs in self.runs.items() if key[:7] == "report-" for r in runs]
            self.supersede(reports, tracked)

    def supersede(self, rivals: list[Tracked], current: Tracked) -> None:
        """Mark the finished rivals in their names, and unmark `current` if it is back."""
        for tracked in rivals:
            is_current = tracked.info.run_id == current.info.run_id
            by = "" if is_current else current.info.run_id
            is_open = is_deleted(tracked) or (tracked.info.status == "RUNNING" and not is_current)
            if not is_open and tracked.data.tags.get(layout.SUPERSEDED_BY, "") != by:
                name = tracked.data.tags[MLFLOW_RUN_NAME].removesuffix(layout.SUPERSEDED)
                name += "" if is_current else layout.SUPERSEDED
                self.tag(tracked, {layout.SUPERSEDED_BY: by, MLFLOW_RUN_NAME: name})

    def note(self, tracked: Tracked, note: str) -> None:
        self.tag(tracked, note_tags(tracked.data.tags, note))

    def _holder(self, key: str, name: str) -> Tracked:
        """Return the run with this key that holds others or a file, and has no work of its own."""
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

    def record(self, trial: Trial, folder: Path, probed: Probed, images: bool) -> Tracked:
        """Log a finished trial, and return its run, which may be a deleted one."""
        self.live.pop(trial.key, None)
        outcome = digest(read_json(folder / OUTCOME))
        probes = _probes_digest(trial, probed) if isinstance(probed, Path) else probed
        tracked = self._matching(self.runs[trial.key], outcome, probes)
        tracked = tracked or self._matching(self._refresh(trial.key), outcome, probes)
        if tracked and is_deleted(tracked):
            return tracked
        if tracked is None or self._lacks(tracked, _trained_files(folder)):
            tracked = tracked or self._open(trial)
            self._log_outcome(tracked, trial, folder, outcome)
        if probed and (probed / FAILURE).exists():
            reason = read_json(probed / FAILURE)["reason"]
            self.tag(tracked, {layout.PROBES_FAILED: reason, layout.PROBES: probes})
        elif probed:
            images = images or is_local(self.client, tracked.info)
            has_pictures = trial.study == OWN_MODEL or listed_pictures(probed)
            done = {layout.IMAGES: True} if images and has_pictures else {}
            names = _probe_files(probed, images)
            logged = {*done, layout.PROBES} <= tracked.data.tags.keys()
            if not logged or self._lacks(
                tracked, {f"{layout.RESULTS_FOLDER}/{name}": probed / name for name in names}
            ):
                self._log_probes(tracked, probed, images)
                self.tag(tracked, done | {layout.PROBES: probes})
        return tracked

    def tag(self, tracked: Tracked, tags: dict[str, Any]) -> None:
        known = tracked.data.tags
        if changed := {name: str(v) for name, v in tags.items() if known.get(name) != str(v)}:
            log(self.client, tracked.info, tags=changed)
            known.update(changed)

    def _lacks(self, tracked: Tracked, files: dict[str, Path]) -> bool:
        """Whether the store has lost or cut one of these artifacts, given with their originals."""
        repository = get_artifact_repository(
            str(tracked.info.artifact_uri), tracking_uri=self.client.tracking_uri
        )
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
        return search(self.client, [self.experiment], where, ViewType.ALL)

    def _refresh(self, key: str) -> list[Tracked]:
        """Ask again before creating anything, since a colleague may have logged it meanwhile."""
        self.runs[key] = self._search(f"= '{key}'")
        return self.runs[key]

    @staticmethod
    def _matching(
        runs: list[Tracked], outcome: str, probes: str | Literal[False] | None
    ) -> Tracked | None:
        """Metrics cannot be replaced, so other probe results need another run."""
        # Whoever deletes a superseded run is tidying up, and does not mean to lose the trial.
        runs = [r for r in runs if not (is_deleted(r) and r.data.tags.get(layout.SUPERSEDED_BY))]
        same = [run for run in runs if run.data.tags.get(layout.OUTCOME) == outcome]
        fitting = [
            run
            for run in same
            if probes is None or run.data.tags.get(layout.PROBES, probes) == probes
        ]
        if fitting:
            return min(reversed(fitting), key=is_deleted)
        # A trial whose runs the user has deleted gets no new one, even if it was deleted while
        # it trained or has been probed again since.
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
            parent = self._holder(trial.group_key, trial.group).info.run_id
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

    def _log_outcome(
        self, tracked: Tracked, trial: Trial, folder: Path, outcome_digest: str
    ) -> None:
        outcome, info = read_json(folder / OUTCOME), tracked.info
        provenance = read_json(folder / PROVENANCE)
        scores = outcome["scores"] | {k: provenance.pop(k) for k in MEASURED if k in provenance}
        run = Run(
            trial.name, trial.study, outcome["status"], outcome["reason"], trial.params, scores
        )
        self._log_curves(tracked, outcome["curves"])
        if commit := provenance.pop("git_commit"):
            # MLflow shows a commit only beside the name of a source.
            provenance |= {"mlflow.source.git.commit": commit, "mlflow.source.name": "dvc.yaml"}
        if run.reason:
            self.note(tracked, plain(run.reason))
        if "traceback" in outcome:
            self.client.log_text(info.run_id, outcome["traceback"], "traceback.txt")
        points = [(key, 0, value) for key, value in scores.items() if key not in outcome["curves"]]
        log(self.client, info, points)
        self.tag(tracked, provenance | summary_tags(run))
        for file in _trained_files(folder).values():
            self.client.log_artifact(info.run_id, str(file))
        self.client.set_terminated(info.run_id, STATUSES[run.status])
        self.tag(tracked, {layout.OUTCOME: outcome_digest})

    def _log_probes(self, tracked: Tracked, probed: Path, images: bool) -> None:
        run = described_run(tracked)
        run.profile = profile = Profile.load(probed).shareable(images)
        run.history = read_history(probed / EPOCHS) if (probed / EPOCHS).exists() else None
        files = {name: (probed / name).read_bytes() for name in _probe_files(probed, images)}
        if not images:
            files["samples.csv"] = profile.files()["samples.csv"]
        log_results(self.client, tracked.info, run, files)
        self.note(tracked, profile_note(profile))
        self.tag(tracked, {f"probes.{name}": v for name, v in profile.provenance.items()})


def _trained_files(folder: Path) -> dict[str, Path]:
    return {file.name: file for file in [*folder.glob(WEIGHTS), *sorted(folder.glob("*.npy"))]}


def _probe_files(probed: Path, images: bool) -> list[str]:
    pictures = listed_pictures(probed) if images else ()
    return [name for name in [*PROFILE_FILES, EPOCHS, *pictures] if (probed / name).exists()]


def _probes_digest(trial: Trial, probed: Path) -> str:
    """Hash what the report shows. A model's section names its samples, so their files count."""
    if (probed / FAILURE).exists():
        return file_digest(probed / FAILURE)
    names = ["metrics.csv", EPOCHS]
    names += ["samples.csv", "baseline.csv"] if trial.study == OWN_MODEL else []
    hashes = [file_digest(probed / name) for name in names if (probed / name).exists()]
    return digest(hashes + read_json(probed / "profile.json").get("metrics", []))


def _owner() -> dict[str, str]:
    return {OWNER: f"{socket.gethostname()}:{os.getpid()}"}
