"""One module per DVC stage. Each runs as `python -m layerscope.stages.NAME` in a project."""

import os
from collections.abc import Callable

from filelock import FileLock

from layerscope.errors import exit_on_user_error
from layerscope.project.params import load_params
from layerscope.project.paths import RESULTS
from layerscope.project.schema import Params


def run_stage(main: Callable[[Params], None]) -> None:
    # By default an OpenMP thread spins for milliseconds while it waits. On a machine that has
    # other work to do, that makes training tens of times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    with exit_on_user_error():
        params = load_params()
        RESULTS.mkdir(exist_ok=True)
        # A stage can outlive a `dvc repro` that was killed. The next one waits for it.
        with FileLock(RESULTS / ".lock"):
            main(params)
