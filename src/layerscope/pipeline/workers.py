"""Running jobs and errands in processes on this machine."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

import psutil

from layerscope.files import read_json, remove, write_json
from layerscope.numerics.backend import has_nvidia_driver, thread_limit
from layerscope.pipeline.errands import Errand, run_errand
from layerscope.pipeline.isolation import (
    FOR_TRAINING,
    KILLED,
    KilledError,
    follow_parent,
    isolated,
    library_of,
)
from layerscope.pipeline.outcomes import write_failure
from layerscope.pipeline.paths import root
from layerscope.pipeline.plan import Job
from layerscope.pipeline.schema import Compute
from layerscope.pipeline.snapshots import store_trial
from layerscope.pipeline.store import Store

PROGRESS = "progress.json"
POLL_SECONDS = 1.0


class Workers(Protocol):
    def submit(self, job: Job) -> Future[None]:
        """The future ends once the result is in the store."""

    def progress(self, job: Job) -> dict[str, Any] | None:
        """Return `share` and `curves`, if the job has started."""

    def send(self, errand: Errand) -> Future[list[str]]:
        """The future has what was said, once the result is in the store."""

    def count(self) -> int: ...

    def close(self) -> None: ...


def open_workers(store: Store, compute: Compute, device: str) -> Workers:
    if not compute.scheduler:
        return LocalWorkers(store, compute, device)
    from layerscope.pipeline.cluster import ClusterWorkers

    return ClusterWorkers(store, compute, device)


def cards_in_turn(device: str, workers: int) -> list[str | None]:
    """Return the one card that each worker is to see, unless `device` leaves no choice."""
    cards: list[str] = []
    if workers > 1 and (device == "cuda" or (device == "auto" and has_nvidia_driver())):
        import torch

        count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
        cards = listed.split(",")[:count] if listed else list(map(str, range(count)))
    return [cards[number % len(cards)] if cards else None for number in range(workers)]


class LocalWorkers:
    """A process per worker, each in a pool of its own, so that a crash takes only its own job."""

    def __init__(self, store: Store, compute: Compute, device: str) -> None:
        self.store, self.device, self.size = store, device, compute.workers
        self.threads = compute.threads or max(1, thread_limit() // compute.workers)
        self.waiters = ThreadPoolExecutor(compute.workers)
        self.closed = False
        self.idle: SimpleQueue[tuple[str | None, ProcessPoolExecutor]] = SimpleQueue()
        for card in cards_in_turn(device, compute.workers):
            self.idle.put((card, self._process()))

    def submit(self, job: Job) -> Future[None]:
        remove(self.store.work(job.trial.fingerprint) / PROGRESS)
        return self.waiters.submit(self._run, job)

    def progress(self, job: Job) -> dict[str, Any] | None:
        try:
            return read_json(self.store.work(job.trial.fingerprint) / PROGRESS)
        except (FileNotFoundError, PermissionError):
            return None

    def send(self, errand: Errand) -> Future[list[str]]:
        return self.waiters.submit(self._run_errand, errand)

    def count(self) -> int:
        return self.size

    def close(self) -> None:
        self.closed = True
        self.waiters.shutdown(wait=False, cancel_futures=True)
        for child in multiprocessing.active_children():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(child.pid).kill()

    def _process(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, context, _start, (self.threads,))

    def _run(self, job: Job) -> None:
        card, process = self.idle.get()
        try:
            # A killed job gets a second try, from its checkpoint.
            for _ in range(2):
                try:
                    arguments = self.store, job, self.device, self.threads
                    # The user's code gets a new process, where no earlier trial has left traces.
                    if job.origin:
                        preload = [*FOR_TRAINING, *library_of(job.trial.params["model"])]
                        return isolated(_on_card, card, _train, *arguments, preload=preload)
                    return process.submit(_on_card, card, _train, *arguments).result()
                except (BrokenProcessPool, KilledError):
                    if self.closed:
                        raise
                    process = process if job.origin else self._process()
            store_trial(self.store, job, lambda result: write_failure(result, KILLED))
        finally:
            self.idle.put((card, process))

    def _run_errand(self, errand: Errand) -> list[str]:
        card, process = self.idle.get()
        try:
            arguments = errand, Path.cwd(), root(), self.threads
            return isolated(_on_card, card, run_errand, *arguments, preload=errand.preload)
        finally:
            self.idle.put((card, process))


def _start(threads: int) -> None:
    follow_parent()
    for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[variable] = str(threads)


def _on_card(card: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """torch and CuPy both read this variable, when CUDA starts."""
    if card:
        os.environ["CUDA_VISIBLE_DEVICES"] = card
    return function(*arguments)


def _train(store: Store, job: Job, device: str, threads: int) -> None:
    work = store.work(job.trial.fingerprint)
    store_trial(
        store, job, lambda result: train_reporting(result, work, job, None, device, threads)
    )


def train_reporting(
    result: Path,
    work: Path,
    job: Job,
    data: Path | None,
    device: str,
    threads: int | None,
) -> None:
    """Train, and keep a file in `work` that says how far it has come."""
    from layerscope.pipeline.training import train_into

    def report(share: float, curves: Any) -> None:
        # Windows refuses to replace a file while the driver reads it.
        with suppress(PermissionError):
            write_json(work / PROGRESS, {"share": share, "curves": curves})

    report(0, {})
    train_into(result, work, job, job.load(data), device, threads, report)
