"""Running jobs on a Dask cluster whose workers share no folder with the project."""

import threading
import uuid
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker

from layerscope.console import say
from layerscope.datasets.image_set import ImageSet
from layerscope.errors import LayerscopeError, without_credentials
from layerscope.files import PROVENANCE, read_json, remove, write_json
from layerscope.pipeline.manifests import MANIFEST
from layerscope.pipeline.outcomes import git_commit, write_failure
from layerscope.pipeline.plan import Job
from layerscope.pipeline.schema import Compute
from layerscope.pipeline.store import Store
from layerscope.pipeline.workers import KILLED

CONNECT_SECONDS = 8
# Trials in one process would draw from one random generator.
ONE_TRIAL_AT_A_TIME = threading.Lock()


class ClusterWorkers:
    def __init__(self, store: Store, compute: Compute, device: str) -> None:
        self.store, self.threads, self.device = store, compute.threads, device
        try:
            self.client = Client(compute.scheduler, timeout=CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            address = without_credentials(compute.scheduler)
            raise LayerscopeError(f"Cannot reach the Dask scheduler at {address}.") from error
        if not self.client.nthreads():
            say("The Dask scheduler has no workers yet. Trials start when they join.")
        self.topic = f"layerscope-{uuid.uuid4().hex}"
        self.reports: dict[str, dict[str, Any]] = {}
        self.client.subscribe_topic(self.topic, lambda event: self.reports.update(event[1]))
        self.shipped: dict[str, Any] = {}
        self.receiver = ThreadPoolExecutor(1)

    def submit(self, job: Job) -> Future[None]:
        arguments = (
            job,
            self._ship(job),
            job.versions,
            self.device,
            self.threads,
            self.topic,
        )
        remote = self.client.submit(_train, *arguments, pure=False)
        stored: Future[None] = Future()
        remote.add_done_callback(lambda _: self.receiver.submit(self._store, job, remote, stored))
        return stored

    def progress(self, job: Job) -> dict[str, Any] | None:
        return self.reports.get(job.trial.fingerprint)

    def close(self) -> None:
        self.client.close()
        self.receiver.shutdown(cancel_futures=True)

    def _ship(self, job: Job) -> Any:
        """Send a data set once, as a task: scattered data would be lost with its worker."""
        if job.data.key not in self.shipped:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self.shipped[job.data.key] = self.client.submit(
                    ImageSet, **vars(job.data.load()), key=job.data.content_hash
                )
        return self.shipped[job.data.key]

    def _store(self, job: Job, remote: Any, stored: Future[None]) -> None:
        def write(result: Path) -> None:
            try:
                for name, content in remote.result().items():
                    (result / name).write_bytes(content)
            except KilledWorker:
                write_failure(result, KILLED)
            provenance = read_json(result / PROVENANCE) | {"git_commit": git_commit()}
            write_json(result / PROVENANCE, provenance)

        try:
            self.store.make(job.trial.fingerprint, write)
            stored.set_result(None)
        except BaseException as error:
            stored.set_exception(error)


def _train(
    job: Job,
    images: ImageSet,
    versions: dict[str, int],
    device: str,
    threads: int | None,
    topic: str,
) -> dict[str, bytes]:
    from layerscope.pipeline.training import train_into

    worker, fingerprint = get_worker(), job.trial.fingerprint
    if versions != job.versions:
        raise LayerscopeError(
            f"The Dask worker {worker.name} has another version of this network or recipe. "
            "Install the same layerscope there, and restart it."
        )

    def report(share: float, curves: Any) -> None:
        worker.log_event(topic, {fingerprint: {"share": share, "curves": curves}})

    # Beside the worker's own folder, so that a restarted worker finds the checkpoints.
    scratch = Path(worker.local_directory).parent / "layerscope"
    store = Store(scratch, scratch)

    def write(result: Path) -> None:
        train_into(result, store.work(fingerprint), job, images, device, threads, report)

    with ONE_TRIAL_AT_A_TIME:
        made = store.make(fingerprint, write)
    files = {file.name: file.read_bytes() for file in made.iterdir()}
    remove(made)
    del files[MANIFEST]
    return files
