"""One module per DVC stage. Each runs as `python -m layerscope.stages.NAME` in a project."""

from collections.abc import Callable

from layerscope.environment import configure_own_process
from layerscope.errors import exit_on_user_error

configure_own_process()
with exit_on_user_error():
    # The `pipeline` extra brings these, and a stage without it says so in one line.
    from layerscope.pipeline.params import load_params

    from filelock import FileLock  # isort: skip

    from layerscope.pipeline.paths import RESULTS
    from layerscope.pipeline.schema import Params


def run_stage(main: Callable[[Params], None]) -> None:
    with exit_on_user_error():
        params = load_params()
        RESULTS.mkdir(exist_ok=True)
        # A stage can outlive a `dvc repro` that was killed. The next one waits for it.
        with FileLock(RESULTS / ".lock"):
            main(params)
