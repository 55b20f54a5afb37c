"""Running the user's code in a process of its own, where no other model has left its traces."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from layerscope.errors import ModelError

Result = TypeVar("Result")
KILLED = "its process was killed, perhaps for lack of memory"
PRELOADED = ("layerscope.stages", "layerscope.capture.sources", "layerscope.pipeline.features")
# Each of torch's optimisers imports torch._dynamo, which takes over a second.
FOR_TRAINING = (
    "layerscope.pipeline.sweeping",
    "layerscope.pipeline.training",
    "layerscope.studies.custom.recipe",
    "torch._dynamo",
)


LIBRARIES = {"hf": "transformers.modeling_utils", "timm": "timm", "torchvision": "torchvision"}
_is_isolated = threading.Event()


def library_of(model: str) -> list[str]:
    """Return what to preload for a model, since each of these takes seconds to import."""
    return [module for prefix, module in LIBRARIES.items() if model.startswith(f"{prefix}:")]


class KilledError(ModelError):
    pass


def isolated(
    function: Callable[..., Result], *arguments: Any, preload: Sequence[str] = ()
) -> Result:
    """`preload` names modules to import once for all such processes. Only its first use counts."""
    # Such a process does one piece of work, and a server of its own would import torch again.
    if _is_isolated.is_set():
        return function(*arguments)
    # The server imports torch once for all models. Only on Linux is it safe to fork after that.
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload([*PRELOADED, *preload])
    process = ProcessPoolExecutor(1, context, _start, (dict(os.environ),))
    future = process.submit(function, *arguments)
    children = list(process._processes.values())
    try:
        return future.result()
    except BrokenProcessPool as error:
        raise KilledError(f"{KILLED.capitalize()}.") from error
    finally:
        # It has finished, or Ctrl-C was pressed. Threads of the user's must not keep it alive.
        for child in children:
            child.kill()
        process.shutdown()


def _start(variables: dict[str, str]) -> None:
    follow_parent()
    _is_isolated.set()
    # The user's code may leave large tensors in cycles, so it gets Python's usual collector.
    gc.freeze()
    gc.set_threshold(700)
    os.environ.clear()
    os.environ.update(variables)


def follow_parent() -> None:
    """The parent handles Ctrl-C. If it is killed outright, nothing may go on without it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
