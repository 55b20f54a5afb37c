"""One module per DVC stage. Each runs as `python -m layerscope.stages.NAME` in a project."""

import atexit
import gc
import warnings
from collections.abc import Callable

from layerscope.environment import configure_own_process
from layerscope.errors import exit_on_user_error

configure_own_process()
# Importing torch or MLflow makes a million objects that live until the end. Searching them for
# cycles, while they are made and again at the exit, took a third of a short stage's time.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
# A user's argument may be a list, which comes back from Optuna's JSON unchanged.
warnings.filterwarnings("ignore", "Choices for a categorical distribution")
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
