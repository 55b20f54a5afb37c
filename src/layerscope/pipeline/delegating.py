"""Sharing a stage's errands among the workers. What they leave undone is the driver's."""

import os
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing

from layerscope.console import progress, say
from layerscope.errors import LayerscopeError
from layerscope.numerics.backend import first_line
from layerscope.pipeline.errands import Errand
from layerscope.pipeline.schema import Compute, Params
from layerscope.pipeline.store import Store
from layerscope.pipeline.workers import POLL_SECONDS, open_workers


def delegate(description: str, store: Store, errands: Iterable[Errand], params: Params) -> None:
    """Have the workers store what they can. The caller then makes whatever is still missing."""
    if params.sweep.threads:
        # Rounding depends on the threads, so the driver takes as many as a worker.
        os.environ["OMP_NUM_THREADS"] = str(params.sweep.threads)
    if not _has_workers(params.sweep):
        return
    waiting = list({e.key: e for e in errands if not store.find(e.key)}.values())
    compute = params.sweep.model_copy(update={"workers": min(params.sweep.workers, len(waiting))})
    if not waiting or not _has_workers(compute):
        return
    try:
        workers = open_workers(store, compute, params.device)
    except LayerscopeError as error:
        say(f"{error} The driver does the work.")
        return
    pending: dict[Future[list[str]], Errand] = {}
    with closing(workers), progress(description, len(waiting)) as advance:
        while waiting or pending:
            # An errand's files are held in memory once it is sent, so none is sent early.
            while waiting and len(pending) < workers.count():
                errand = waiting.pop(0)
                pending[workers.send(errand)] = errand
            for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                _report(pending.pop(future), future)
                advance(1)


def _has_workers(compute: Compute) -> bool:
    """A lone worker on this machine would only add the start of a process."""
    return bool(compute.scheduler) or compute.workers > 1


def _report(errand: Errand, future: Future[list[str]]) -> None:
    if error := future.exception():
        say(f"{errand.name}: the driver takes over from a worker. {first_line(error)}")
        return
    for line in future.result():
        say(line)
