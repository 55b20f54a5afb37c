"""Profiling a model again and again while it trains."""

import copy
import operator
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import nn
from torch.utils.data import BatchSampler, DataLoader

from layerscope.capture.batches import read_batch
from layerscope.capture.collating import collate
from layerscope.capture.feeds import feed
from layerscope.capture.models import probe
from layerscope.capture.raw import as_table
from layerscope.capture.state import seeded
from layerscope.console import say
from layerscope.environment import private_mlflow
from layerscope.errors import LayerscopeError
from layerscope.history import HISTORY_COLUMNS, at_step, curve_points, joined
from layerscope.options import Options
from layerscope.probes.choosing import chosen_probes
from layerscope.profile import Profile

DEFAULTS = {"max_rows": 2000, "maps": False, "verbose": False}


class Monitor:
    """Profile a model on the same rows at each step, and change nothing in its training.

    It takes the data and the options of `layerscope.probe`. Here `max_rows` is 2,000 by default.

    >>> monitor = layerscope.Monitor(train, test, probes=["linear"])
    >>> for epoch in range(1, 11):
    ...     train_one_epoch(model)
    ...     monitor(model, step=epoch)

    `table` is `Profile.table` with a `step` column, and `profile` is the latest profile.
    """

    def __init__(self, train: Any, test: Any = None, **options: Any) -> None:
        self._options = DEFAULTS | options
        chosen = Options.of(probe, self._options)
        # A mistyped probe must not wait for the first epoch.
        chosen_probes(chosen)
        with seeded(chosen.seed):
            self._data = [_fixed(data, chosen) for data in (train, test) if data is not None]
        self.table = pd.DataFrame(columns=HISTORY_COLUMNS)
        self.profile: Profile | None = None

    def __call__(self, model: nn.Module, step: int) -> Profile | None:
        """Like `measure`. If an MLflow run is active, log `<metric>/<layer>` to it at `step`."""
        if (profile := self.measure(model, step)) and (run := active_run()):
            log_to_run(profile, int(step), *run, curves=True)
        return profile

    def measure(self, model: nn.Module, step: int) -> Profile | None:
        """Add the model's profile to `table`, in place of any at that step, and log nothing.

        Only the first call raises. A model that has diverged since gives a message and None.
        """
        step = operator.index(step)
        try:
            profile = probe(model, *self._data, **self._options)
        except LayerscopeError as error:
            if self.profile is None:
                raise
            say(f"Step {step} has no profile, and training goes on. {error}")
            return None
        self.table = joined([self.table[self.table["step"] != step], at_step(profile, step)])
        self.profile = profile
        return profile

    def scalars(self, model: nn.Module, step: int) -> dict[str, float]:
        """Like `measure`, but return `{"<metric>/<layer>": value}` for any other logger."""
        if not (profile := self.measure(model, step)):
            return {}
        points = curve_points(at_step(profile, step), profile.metrics)
        return {key: value for key, _, value in points}


def active_run() -> tuple[Any, str] | None:
    """Return MLflow's client and the run's id. Nobody can have started one without importing it."""
    if (mlflow := sys.modules.get("mlflow")) and (run := mlflow.active_run()):
        return mlflow.MlflowClient(), run.info.run_id
    return None


def log_to_run(profile: Profile, step: int, client: Any, run_id: str, curves: bool) -> None:
    with private_mlflow():
        from layerscope.tracking.profiles import log_step

        try:
            log_step(profile, step, client, run_id, curves)
        except (LayerscopeError, OSError) as error:
            say(f"Step {step} is not in MLflow, and training goes on. {error}")


def _fixed(data: Any, options: Options) -> Any:
    """Return data that gives the same rows every time, and shares no state with a loop's loader."""
    if as_table(data, options) is not None:
        return data
    if isinstance(data, DataLoader):
        shared = data.dataset, data.collate_fn, data.worker_init_fn, data.multiprocessing_context
        data = copy.deepcopy(data, {id(part): part for part in shared} | {id(data._iterator): None})
    fed = feed(data, replace(options, max_rows=None))
    if fed.rows is None:
        return _first_batches(fed.batches, options.max_rows)
    rows = fed.rows
    # `probe` samples by the labels. Where they are not listed, it would run every row to see them.
    most = options.max_rows or len(rows)
    if len(rows) > most and (options.pool == "tokens" or fed.labels is None):
        rows = np.random.default_rng(options.seed).choice(rows, most, replace=False)
    elif not isinstance(data, DataLoader):
        return data
    return _loader_of(np.sort(rows).tolist(), fed.batches)


def _loader_of(rows: list[int], like: Any) -> DataLoader:
    if isinstance(like.sampler, BatchSampler):
        return DataLoader(like.dataset, like.sampler.batch_size, sampler=rows, collate_fn=collate)
    kept = "batch_size", "collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context"
    return DataLoader(like.dataset, sampler=rows, **{name: getattr(like, name) for name in kept})


def _first_batches(batches: Iterable[Any], max_rows: int | None) -> Iterable[Any]:
    """A stream may never give the same rows again, so they are kept in memory."""
    kept, rows = [], 0
    for batch in batches:
        kept.append(copy.deepcopy(batch))
        rows += read_batch(batch, has_forward=True).rows
        if max_rows and rows >= max_rows:
            break
    # Not as a list, which could pass for one of samples.
    return dict(enumerate(kept)).values()
