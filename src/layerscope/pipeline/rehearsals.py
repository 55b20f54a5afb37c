"""Training the user's network on a few rows first, to find mistakes and see what it is made of."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from layerscope.console import say
from layerscope.errors import LayerscopeError, ModelError
from layerscope.files import digest, read_if_whole
from layerscope.options import Options
from layerscope.pipeline.isolation import FOR_TRAINING, isolated, library_of
from layerscope.pipeline.origins import (
    Origin,
    Tried,
    as_users_errors,
    changed_files,
    hashes_of,
    lacks_something,
    located,
    settled,
    tensors_of,
)
from layerscope.pipeline.paths import INDEX, RESULTS, users_path
from layerscope.pipeline.plan import filled
from layerscope.pipeline.prepared import Prepared, prepare, read_prepared, source_at
from layerscope.pipeline.schema import Params, Sweep
from layerscope.pipeline.watching import watching
from layerscope.studies.custom.study import CUSTOM, CustomSettings

ROWS = 8


def own_sweeps(params: Params) -> dict[str, Sweep]:
    return {name: sweep for name, sweep in params.sweeps.items() if sweep.study == CUSTOM}


def rehearse_sweeps(params: Params, sets: dict[str, Any]) -> dict[str, Any]:
    """Stop at a sweep that no cell of can train, and return the `sweep` stage's stamp."""
    corners: dict[str, Any] = {name: s.corner_cells() for name, s in own_sweeps(params).items()}
    for data in sorted({cell.data for cells in corners.values() for cell in cells}):
        prepare(data, sets[data])
    rehearsals = Rehearsals(params, read_prepared(), {})
    for name, cells in corners.items():
        failures = [rehearsals.tried(name, cell).failure for cell in cells]
        if all(failures):
            raise LayerscopeError(f"sweeps.{name}: {failures[0]}")
        for failure in dict.fromkeys(map(str, filter(None, failures))):
            say(f"sweeps.{name}: {failure} The other cells go on.")
    # A cell that TPE found between the corners may have read a file that they do not.
    seen = {file for origin in rehearsals.used.values() for file in origin["read"]}
    others = {file for origin in _published().values() for file in origin["read"]} - seen
    present = {Path(file).absolute() for file in others if Path(file).is_file()}
    return {"origins": rehearsals.used, "others": hashes_of(present)["read"]}


def _published() -> dict[str, Origin]:
    return read_if_whole(RESULTS / "sweep" / INDEX).get("origins", {})


@dataclass
class Rehearsals:
    """Cells that differ only in what the user's code never sees share a rehearsal."""

    params: Params
    prepared: dict[str, Prepared]
    checked: dict[str, Origin]  # what the `check` stage has found
    done: dict[tuple[str, str], Tried] = field(default_factory=dict)

    @property
    def used(self) -> dict[str, Origin]:
        return {key: tried.origin for (_, key), tried in self.done.items()}

    def origin(self, sweep: str, cell: CustomSettings) -> Origin:
        return self.tried(sweep, cell).origin

    def tried(self, sweep: str, cell: CustomSettings) -> Tried:
        data = self.prepared[cell.data]
        settings, options = filled(sweep, cell, data), self.params.options(CUSTOM, sweep)
        # A loop of the user's gets our numbers too, and may fail with some of them only.
        unused = {"data", "seed", *(() if cell.train else CustomSettings.model_fields)}
        given = cell.model_dump(exclude=unused)
        key = digest(cell.model, cell.weights, given, data.content_hash)

        def tried_in(folder: Path) -> Tried:
            return rehearsed(folder, settings, data.path, options.device, options)

        if (sweep, key) not in self.done and key in self.checked:
            self.done[sweep, key] = Tried(self.checked[key], None)
        if (sweep, key) not in self.done:
            stored = _published().get(key, {})
            usable = stored if "weights" in stored and not changed_files(stored) else None
            self.done[sweep, key] = settled(f"sweeps.{sweep}", tried_in, usable, "trials")
        return self.done[sweep, key]


def rehearsed(
    folder: Path, settings: Any, data: Path, device: str, options: Options | None = None
) -> Tried:
    """With `options`, the layers are captured too."""
    preload = [*FOR_TRAINING, *library_of(settings.model)]
    try:
        return isolated(_rehearse, folder, settings, data, device, options, preload=preload)
    except ModelError as error:
        return Tried({"read": {}, "elsewhere": []}, error)


class _RehearsedError(Exception):
    pass


def _rehearse(
    folder: Path, settings: CustomSettings, data: Path, device: str, options: Options | None
) -> Tried:
    from layerscope.devices import torch_device
    from layerscope.studies.custom.arguments import Functions
    from layerscope.studies.custom.recipe import Training

    source, target = source_at(data), torch_device(device)
    os.chdir(folder)
    origin: Origin = {}
    failure = None
    with watching(*filter(None, [settings.model, settings.train])) as files:
        try:
            with as_users_errors():
                origin["arguments"] = Functions(settings).arguments()
                training, other = (
                    Training(
                        located(settings).model_copy(update={"seed": seed}), source, target, ROWS
                    )
                    for seed in (0, 1)
                )
                origin["weights"] = _given_weights(training.network, other.network)
                _first_epoch(training)
                if options:
                    _capture_few(other, options)
        except LayerscopeError as error:
            failure = error
    # The weights file is in the weights' hash already.
    weights = users_path(settings.weights or "")
    origin |= hashes_of(files - {weights})
    return Tried(origin, failure, lacks_something(failure) or not weights.exists())


def _first_epoch(training: Any) -> None:
    from layerscope.training.outcome import Outcome, Workplace

    def stop(outcome: Outcome) -> None:
        if outcome.curves:
            raise _RehearsedError

    with TemporaryDirectory() as work, suppress(_RehearsedError):
        training.run(Workplace(training.device, Path(work), on_epoch=stop))


def _capture_few(training: Any, options: Options) -> None:
    from layerscope.capture.sources import source_features

    splits = training.source.splits
    few = {name: replace(split, rows=split.rows[:ROWS]) for name, split in splits.items()}
    quiet = replace(options, verbose=False, baseline=False)
    try:
        list(source_features(training.model, replace(training.source, **few), quiet))
    except LayerscopeError as error:
        # A layer may be missing from some cells only, which must not stop the others.
        raise ModelError(str(error)) from error


def _given_weights(*builds: Any) -> str:
    """Hash the weights that no seed changes. Random ones may differ from machine to machine."""
    first, second = (
        {hashlib.sha256(heading + content).hexdigest() for heading, content in tensors_of(network)}
        for network in builds
    )
    return digest(sorted(first & second))
