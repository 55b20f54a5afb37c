"""Training the jobs that have no result yet, while showing and logging their progress."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from layerscope.console import progress, say
from layerscope.pipeline.outcomes import read_outcome, trial_folder
from layerscope.pipeline.paths import root
from layerscope.pipeline.plan import Job
from layerscope.pipeline.schema import Params
from layerscope.pipeline.snapshots import replay_of, wanted_epochs
from layerscope.pipeline.store import Store
from layerscope.pipeline.workers import POLL_SECONDS, Workers, open_workers
from layerscope.runs import Trial

if TYPE_CHECKING:
    from layerscope.tracking.optuna_view import OptunaPlan
    from layerscope.tracking.views import LiveViews


class Runner:
    """Workers and stores are opened on first use, so a stage with nothing to train is quick."""

    def __init__(self, store: Store, params: Params) -> None:
        self.store, self.params = store, params
        self.attempted: set[str] = set()

    @cached_property
    def workers(self) -> Workers:
        return open_workers(self.store, self.params.sweep, self.params.device)

    @cached_property
    def live(self) -> "LiveViews":
        from layerscope.tracking.views import LiveViews

        return LiveViews(root())

    def run(self, jobs: list[Job], plans: "dict[str, OptunaPlan]", which: str = "") -> None:
        """`plans` has the Optuna study of each sweep. `which` names the jobs of a search."""
        # Two sweeps can share a training, and ask for different epochs of it.
        epochs = wanted_epochs(jobs)
        unique = {j.trial.fingerprint: replace(j, epochs=epochs[j.trial.fingerprint]) for j in jobs}
        if missing := {key: job for key, job in unique.items() if self._needs_training(job.trial)}:
            say(f"Training {which or f'{len(missing)} of {len(jobs)} trials'}.")
            self._train(missing, plans)
        replays = {key: replay_of(self.store, job) for key, job in unique.items()}
        if missing := {key: job for key, job in replays.items() if job}:
            say(f"Replaying {len(missing)} of {len(jobs)} trials, up to their new `probe_epochs`.")
            self._train(missing, plans)

    def _train(self, missing: dict[str, Job], plans: "dict[str, OptunaPlan]") -> None:
        self.attempted |= missing.keys()
        costs = {key: job.settings.work() for key, job in missing.items()}
        # The longest first, so that no worker is left alone with it at the end.
        order = sorted(missing, key=costs.__getitem__, reverse=True)
        pending = {self.workers.submit(missing[key]): missing[key] for key in order}
        shares = dict.fromkeys(missing, 0.0)
        with progress("Training", sum(costs.values())) as advance:
            while pending:
                done, _ = wait(pending, POLL_SECONDS, FIRST_COMPLETED)
                for future, job in list(pending.items()):
                    key = job.trial.fingerprint
                    if future in done:
                        future.result()
                        del pending[future]
                        self._finished(job, plans.get(job.trial.group))
                    share = 1.0 if future in done else self._share(job) or shares[key]
                    advance((share - shares[key]) * costs[key])
                    shares[key] = share

    def close(self) -> None:
        if "workers" in vars(self):
            self.workers.close()
        if "live" in vars(self) and self.live.views:
            self.live.attempt(lambda views: views.ledger.close_abandoned_runs())

    def _needs_training(self, trial: Trial) -> bool:
        key = trial.fingerprint
        if self.store.find(key) and key not in self.attempted and "retry" in read_outcome(trial):
            self.store.forget(key)
        return not self.store.find(key)

    def _share(self, job: Job) -> float | None:
        if not (state := self.workers.progress(job)):
            return None
        if not job.stored:
            self.live.attempt(lambda views: views.ledger.show_progress(job.trial, state["curves"]))
        return state["share"]

    def _finished(self, job: Job, plan: "OptunaPlan | None") -> None:
        trial, outcome = job.trial, read_outcome(job.trial)
        if job.stored == outcome:
            if replay_of(self.store, job):
                say(f"{trial.name}: it could not be trained again, so it lacks the new epochs.")
            return
        if job.stored:
            say(f"{trial.name}: training took another course this time, and replaces the first.")
        if outcome["status"] == "complete":
            say(f"{trial.name}: {_score(outcome['scores'], job.settings.judged_by()[0])}")
        else:
            again = " `dvc repro --force` tries it again." if "retry" in outcome else ""
            say(f"{trial.name}: {outcome['reason']}.{again}")
        self.live.attempt(lambda views: views.record(trial, trial_folder(trial), plan))


def _score(scores: dict[str, float], objective: str) -> str:
    name = next(
        (n for n in (objective.replace("validation_", "test_"), objective) if n in scores), None
    )
    if not name:
        return "complete"
    return f"{name.replace('_', ' ')} {scores[name]:{'.2%' if name == 'test_accuracy' else '.4g'}}"


@contextmanager
def runner_for(stage: str, params: Params) -> Iterator[Runner]:
    runner = Runner(Store.of(stage), params)
    try:
        yield runner
    finally:
        runner.close()
