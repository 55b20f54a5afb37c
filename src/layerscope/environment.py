"""What layerscope changes in a process of its own, and what it leaves alone in the caller's."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

PRIVATE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # The links that MLflow prints at the end of a run hold the URI's password.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
FOR_COMMANDS = PRIVATE | {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # With MLflow's seven retries, each call to a dead server takes four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    # By default an OpenMP thread spins for milliseconds while it waits. On a machine that has
    # other work to do, that makes training tens of times slower.
    "GOMP_SPINCOUNT": "3000",
}


def configure_own_process() -> None:
    """For commands and stages, before they import MLflow or torch. Never for a library call."""
    for name, value in FOR_COMMANDS.items():
        os.environ.setdefault(name, value)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@contextmanager
def private_mlflow() -> Iterator[None]:
    """For a library call, which leaves the caller's environment and random state as they were."""
    added = {name: value for name, value in PRIVATE.items() if name not in os.environ}
    os.environ.update(added)
    try:
        with keeping_random_state():
            yield
    finally:
        for name in added:
            os.environ.pop(name, None)
