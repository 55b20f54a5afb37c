"""One module per DVC stage. Each runs as `python -m layerscope.stages.NAME` in a project."""

from collections.abc import Callable

from filelock import FileLock

from layerscope.environment import configure_own_process
from layerscope.errors import exit_on_user_error
from layerscope.project.params import load_params
from layerscope.project.paths import RESULTS
from layerscope.project.schema import Params

configure_own_process()


def run_stage(main: Callable[[Params], None]) -> None:
    with exit_on_user_error():
        params = load_params()
        RESULTS.mkdir(exist_ok=True)
        # A stage can outlive a `dvc repro` that was killed. The next one waits for it.
        with FileLock(RESULTS / ".lock"):
            main(params)
