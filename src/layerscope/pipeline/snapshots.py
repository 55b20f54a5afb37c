"""A trial's weights after each of its `probe_epochs`.

They are results of their own, and no part of the trial's fingerprint. So other probes, or fewer
epochs, retrain nothing, and for a further epoch the trial is replayed only as far as that.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerscope.files import OUTCOME, WEIGHTS, digest, read_json
from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.plan import Job
from layerscope.pipeline.store import Store

SNAPSHOT = "epoch-{}.safetensors"


def wanted_epochs(jobs: list[Job]) -> dict[str, tuple[int, ...]]:
    """Return them by fingerprint, since two sweeps can share a training."""
    wanted: dict[str, set[int]] = {}
    for job in jobs:
        wanted.setdefault(job.trial.fingerprint, set()).update(job.epochs)
    return {fingerprint: tuple(sorted(epochs)) for fingerprint, epochs in wanted.items()}


def _keys(job: Job, outcome: dict[str, Any]) -> dict[int, str]:
    """Return where each epoch's weights belong. Those of the last are the trial's own."""
    if "weights" not in outcome:
        return {}
    own, last = job.trial.fingerprint, max(map(len, outcome["curves"].values()), default=0)
    return {
        epoch: own if epoch == last else digest(own, outcome["weights"], epoch)
        for epoch in job.epochs
        if epoch <= last
    }


def replay_of(store: Store, job: Job) -> Job | None:
    """Return the job that gets the weights which a trained trial lacks, if it lacks any."""
    outcome = read_outcome(job.trial) if job.epochs else {}
    missing = tuple(epoch for epoch, key in _keys(job, outcome).items() if not store.find(key))
    return replace(job, rivals=(), stored=outcome, replayed_to=max(missing)) if missing else None


def stored_epochs(store: Store, jobs: list[Job]) -> dict[str, dict[str, str]]:
    wanted, stored = wanted_epochs(jobs), {}
    for job in (job for job in jobs if job.epochs):
        keys = _keys(replace(job, epochs=wanted[job.trial.fingerprint]), read_outcome(job.trial))
        stored[job.trial.fingerprint] = {str(e): key for e, key in keys.items() if store.find(key)}
    return stored


def store_trial(store: Store, job: Job, write: Callable[[Path], None]) -> None:
    """Store what `write` leaves. A replay replaces the trial only if it ends in other weights."""

    def write_apart(result: Path) -> None:
        write(result)
        outcome = read_json(result / OUTCOME)
        for epoch, key in _keys(job, outcome).items():
            if (file := result / SNAPSHOT.format(epoch)).exists() and key != job.trial.fingerprint:
                store.make(key, lambda folder, file=file: file.rename(folder / WEIGHTS))  # type: ignore[misc]
        is_nothing_new = job.stored and outcome.get("weights") in (None, job.stored["weights"])
        for file in list(result.glob("*" if is_nothing_new else SNAPSHOT.format("*"))):
            file.unlink()

    store.make(job.trial.fingerprint, write_apart, again=bool(job.stored))
