"""Running jobs and errands on a Dask cluster whose workers share no folder with the project."""

import multiprocessing
import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker

from layerscope.console import say
from layerscope.errors import LayerscopeError, without_credentials
from layerscope.files import (
    PROVENANCE,
    digest,
    read_if_whole,
    read_json,
    remove,
    write_file,
    write_json,
)
from layerscope.pipeline.errands import Errand
from layerscope.pipeline.isolation import FOR_TRAINING, KILLED, KilledError, isolated
from layerscope.pipeline.origins import check_unchanged
from layerscope.pipeline.outcomes import git_commit, write_failure
from layerscope.pipeline.parcels import MOST_BYTES_SHIPPED, Files, Parcel, read_files, write_files
from layerscope.pipeline.paths import is_inside, users_path
from layerscope.pipeline.plan import Job
from layerscope.pipeline.prepared import Prepared
from layerscope.pipeline.rehearsals import rehearsed
from layerscope.pipeline.schema import Compute
from layerscope.pipeline.snapshots import store_trial
from layerscope.pipeline.store import Store
from layerscope.pipeline.workers import POLL_SECONDS, PROGRESS, train_reporting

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
            say("The Dask scheduler has no workers yet. The work starts when they join.")
        self.topic = f"layerscope-{uuid.uuid4().hex}"
        self.reports: dict[str, dict[str, Any]] = {}
        self.client.subscribe_topic(self.topic, lambda event: self.reports.update(event[1]))
        self.shipped: dict[str, Any] = {}
        self.receiver = ThreadPoolExecutor(1)

    def submit(self, job: Job) -> Future[None]:
        arguments = (
            job,
            self._ship_data(job.data),
            self._ship_code(job),
            job.versions,
            self.device,
            self.threads,
            self.topic,
        )
        remote = self.client.submit(_train, *arguments, pure=False)
        return self._received(remote, partial(self._store_trial, job))

    def send(self, errand: Errand) -> Future[list[str]]:
        # As bytes, since Dask would search the parcel for futures and build it anew.
        arguments = pickle.dumps(Parcel.of(errand)), self._ship_data(errand.data), self.threads
        with _quietly_large():
            remote = self.client.submit(_run_parcel, *arguments, pure=False)
        return self._received(remote, self._store_results)

    def count(self) -> int:
        return max(1, len(self.client.nthreads()))

    def progress(self, job: Job) -> dict[str, Any] | None:
        return self.reports.get(job.trial.fingerprint)

    def close(self) -> None:
        self.client.close()
        self.receiver.shutdown(cancel_futures=True)

    def _ship(self, key: str, load: Callable[[], Any]) -> Any:
        """Send something once, as a task: scattered data would be lost with its worker."""
        if key not in self.shipped:
            with _quietly_large():
                self.shipped[key] = self.client.submit(pickle.loads, pickle.dumps(load()), key=key)
        return self.shipped[key]

    def _ship_data(self, data: Prepared) -> Any:
        def load() -> bytes | Path:
            data.source()  # It raises if the file is damaged.
            is_large = data.is_packed and data.path.stat().st_size > MOST_BYTES_SHIPPED
            return data.path if is_large else data.path.read_bytes()

        return self._ship(digest(data.content_hash, self.topic), load)

    def _ship_code(self, job: Job) -> Any:
        """Send the project's files that the user's code imports and reads, and any `weights`."""

        def load() -> tuple[Path, dict[str, bytes]]:
            check_unchanged(job.origin)
            files = {name: Path(name) for name in job.origin.get("read", ())}
            if (weights := job.settings.model_dump().get("weights")) and is_inside(weights):
                files[weights] = users_path(weights)
            return Path.cwd(), {name: f.read_bytes() for name, f in files.items() if f.is_file()}

        return self._ship(
            digest(job.origin.get("read"), job.origin.get("weights"), self.topic), load
        )

    def _received(self, remote: Any, store: Callable[[Any], Any]) -> Future[Any]:
        """Return a future that ends once `store` has taken the remote one's result."""
        stored: Future[Any] = Future()

        def receive(remote: Any) -> None:
            try:
                stored.set_result(store(remote))
            except BaseException as error:
                stored.set_exception(error)

        remote.add_done_callback(lambda done: self.receiver.submit(receive, done))
        return stored

    def _store_trial(self, job: Job, remote: Any) -> None:
        def write(result: Path) -> None:
            try:
                _write_received(remote.result(), result)
            except (KilledWorker, KilledError):
                write_failure(result, KILLED)

        store_trial(self.store, job, write)

    def _store_results(self, remote: Any) -> list[str]:
        said, made = remote.result()
        # The cluster would otherwise hold these files for as long as the future lives.
        remote.release()
        for key, files in made.items():
            self.store.make(key, partial(_write_received, files))
        return said


def _write_received(files: Files, result: Path) -> None:
    write_files(result, files)
    # A worker has no checkout.
    if "git_commit" in (provenance := read_if_whole(result / PROVENANCE)):
        write_json(result / PROVENANCE, provenance | {"git_commit": git_commit()})


@contextmanager
def _quietly_large() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _allow_children() -> None:
    """Dask marks its workers as daemons, which may start no process. Ours end with their parent."""
    multiprocessing.current_process().daemon = False


def _run_parcel(parcel: bytes, data: bytes | Path, threads: int | None) -> Any:
    _allow_children()
    with ONE_TRIAL_AT_A_TIME:
        return pickle.loads(parcel).run(data, Path(get_worker().local_directory), threads)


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
            _allow_children()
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
    files = read_files(made)
    remove(made)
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
    write_files(copy, files)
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
