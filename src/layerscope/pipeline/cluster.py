"""Running jobs on a Dask cluster whose workers share no folder with the project."""

import multiprocessing
import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker

from layerscope.console import say
from layerscope.errors import LayerscopeError, without_credentials
from layerscope.files import PROVENANCE, digest, read_json, remove, write_file, write_json
from layerscope.pipeline.isolation import FOR_TRAINING, KILLED, KilledError, isolated
from layerscope.pipeline.manifests import MANIFEST
from layerscope.pipeline.origins import check_unchanged
from layerscope.pipeline.outcomes import git_commit, write_failure
from layerscope.pipeline.paths import users_path
from layerscope.pipeline.plan import Job
from layerscope.pipeline.rehearsals import rehearsed
from layerscope.pipeline.schema import Compute
from layerscope.pipeline.snapshots import store_trial
from layerscope.pipeline.store import Store
from layerscope.pipeline.workers import PROGRESS, train_reporting

CONNECT_SECONDS, POLL_SECONDS = 8, 1
MOST_BYTES_SHIPPED = 2**30  # of data that can be read row by row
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
            self._ship_data(job),
            self._ship_code(job),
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

    def _ship(self, key: str, load: Callable[[], Any]) -> Any:
        """Send something once, as a task: scattered data would be lost with its worker."""
        if key not in self.shipped:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self.shipped[key] = self.client.submit(pickle.loads, pickle.dumps(load()), key=key)
        return self.shipped[key]

    def _ship_data(self, job: Job) -> Any:
        def load() -> bytes | Path:
            job.data.source()  # It raises if the file is damaged.
            is_large = job.data.is_packed and job.data.path.stat().st_size > MOST_BYTES_SHIPPED
            return job.data.path if is_large else job.data.path.read_bytes()

        return self._ship(digest(job.data.content_hash, self.topic), load)

    def _ship_code(self, job: Job) -> Any:
        """Send the project's files that the user's code imports and reads, and any `weights`."""

        def load() -> tuple[Path, dict[str, bytes]]:
            check_unchanged(job.origin)
            files = {name: Path(name) for name in job.origin.get("read", ())}
            if (weights := job.settings.model_dump().get("weights")) and _is_inside(weights):
                files[weights] = users_path(weights)
            return Path.cwd(), {name: f.read_bytes() for name, f in files.items() if f.is_file()}

        return self._ship(
            digest(job.origin.get("read"), job.origin.get("weights"), self.topic), load
        )

    def _store(self, job: Job, remote: Any, stored: Future[None]) -> None:
        def write(result: Path) -> None:
            try:
                for name, content in remote.result().items():
                    (result / name).write_bytes(content)
            except (KilledWorker, KilledError):
                write_failure(result, KILLED)
            provenance = read_json(result / PROVENANCE) | {"git_commit": git_commit()}
            write_json(result / PROVENANCE, provenance)

        try:
            store_trial(self.store, job, write)
            stored.set_result(None)
        except BaseException as error:
            stored.set_exception(error)


def _is_inside(name: str) -> bool:
    return not name.startswith("~") and not Path(name).anchor and ".." not in Path(name).parts


def _train(
    job: Job,
    shipped: bytes | Path,
    code: tuple[Path, dict[str, bytes]],
    versions: dict[str, int],
    device: str,
    threads: int | None,
    topic: str,
) -> dict[str, bytes]:
    worker, fingerprint = get_worker(), job.trial.fingerprint
    if versions != job.versions:
        raise LayerscopeError(
            f"The Dask worker {worker.name} has another version of this network or recipe. "
            "Install the same layerscope there, and restart it."
        )
    # Beside the worker's own folder, so that a restarted worker finds the checkpoints.
    scratch = Path(worker.local_directory).parent / "layerscope"
    store = Store(scratch, scratch)
    work = store.work(fingerprint)

    def write(result: Path) -> None:
        data = _data_file(job, shipped, work)
        train = partial(train_reporting, result, work, job, data, device, threads)
        if job.origin:
            # Dask marks its workers as daemons, which Python lets start no process. Ours end
            # with their parent.
            multiprocessing.current_process().daemon = False
            folder = _folder_with_code(job, data, device, work / "project", *code)
            train = partial(isolated, _run_in, folder, train, preload=FOR_TRAINING)
        with ThreadPoolExecutor(1) as waiter:
            training = waiter.submit(train)
            while not wait([training], POLL_SECONDS).done:
                with suppress(FileNotFoundError, PermissionError):
                    worker.log_event(topic, {fingerprint: read_json(work / PROGRESS)})
            training.result()

    with ONE_TRIAL_AT_A_TIME:
        made = store.make(fingerprint, write)
    files = {file.name: file.read_bytes() for file in made.iterdir()}
    remove(made)
    del files[MANIFEST]
    return files


def _data_file(job: Job, shipped: bytes | Path, work: Path) -> Path:
    if isinstance(shipped, bytes):
        write_file(copy := work / f"data{job.data.path.suffix}", shipped)
        return copy
    if not shipped.is_file():
        raise LayerscopeError(
            f"{job.data.key} is too large to send. The Dask worker {get_worker().name} needs the "
            "project's folder on a shared disk, at the same path."
        )
    return shipped


def _folder_with_code(
    job: Job, data: Path, device: str, copy: Path, project: Path, files: dict[str, bytes]
) -> Path:
    """Return a folder where the user's code makes the network that it makes for the driver."""
    copy.mkdir(exist_ok=True)
    for name, content in files.items():
        write_file(copy / name, content)
    # A file that was opened outside Python was not seen, and a shared disk may have it.
    for folder in filter(Path.is_dir, [copy, project]):
        tried = rehearsed(folder, job.settings, data, device)
        if tried.origin == job.origin:
            return folder
    raise LayerscopeError(
        f"The Dask worker {get_worker().name} builds another network for {job.trial.name}. "
        f"{tried.failure or ''} It needs the same libraries and files as the driver."
    )


def _run_in(folder: Path, train: Callable[[], None]) -> None:
    os.chdir(folder)
    train()
