"""From params.yaml to jobs: each trial's name, fingerprint and exact settings."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from layerscope.errors import LayerscopeError
from layerscope.project.fingerprints import digest, version_key
from layerscope.project.prepared import Prepared
from layerscope.project.schema import Cell, Montavon, Sweep
from layerscope.project.trials import Trial
from layerscope.training.settings import MontavonSettings, PlainSettings, Settings, versions_of

PAPER_STEPS, PAPER_RATE = 120_000, 0.25
FAST_EPOCHS = 16
SMALLEST_MONTAVON_SIDE, FEWEST_MONTAVON_ROWS = 12, 96


@dataclass(frozen=True)
class Job:
    trial: Trial
    settings: Settings
    data: Prepared


def rectified_channels(width: int, degree: float) -> int:
    # In floating point 0.29 × 100 falls just short of 29.
    return math.floor(width * degree + 1e-9)


def default_rate(recipe: str, steps: int) -> float:
    """`fast` takes steps relative to the weights' norm, so a longer run needs smaller ones."""
    return PAPER_RATE if recipe == "paper" else round(min(0.06, 3 / math.sqrt(steps)), 4)


def plain_settings(
    cell: Cell, train_rows: int, rivals: tuple[tuple[float, ...], ...] = ()
) -> tuple[PlainSettings, str]:
    """Return the settings, and the budget in words."""
    validation_rows = math.ceil(train_rows * cell.validation - 1e-9)
    batch_size = min(cell.batch_size, train_rows - validation_rows)
    if cell.steps or (cell.recipe == "paper" and not cell.epochs):
        steps = cell.steps or PAPER_STEPS
        budget = f"{steps:,} steps"
    else:
        epochs = cell.epochs or FAST_EPOCHS
        steps = epochs * ((train_rows - validation_rows) // batch_size)
        budget = _epochs(epochs)
    settings = PlainSettings(
        recipe=cell.recipe,
        steps=steps,
        batch_size=batch_size,
        learning_rate=cell.learning_rate or default_rate(cell.recipe, steps),
        validation_rows=validation_rows,
        width=cell.width,
        k=rectified_channels(cell.width, cell.degree if cell.nonlinearity == "relu" else 1),
        nonlinearity=cell.nonlinearity,
        depth=cell.depth,
        seed=cell.seed,
        rivals=rivals,
    )
    return settings, budget


def plain_job(
    name: str,
    sweep: Sweep,
    cell: Cell,
    prepared: dict[str, Prepared],
    searched: dict[str, Any],
    rivals: tuple[tuple[float, ...], ...] = (),
) -> Job:
    data = prepared[cell.data]
    settings, budget = plain_settings(cell, data.train_rows, rivals)
    params = {
        "sweep": name,
        "dataset": data.name,
        "data_hash": data.content_hash,
        "budget": budget,
        "validation": cell.validation,
        "degree": settings.k / settings.width,
    } | asdict(settings)
    del params["rivals"], params["validation_rows"]

    parts = [f"K{cell.width}", f"k{settings.k}" if cell.nonlinearity == "relu" else "signed_sqrt"]
    parts += [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in cell.model_dump(
            exclude={"width", "degree", "nonlinearity", "seed"}
        ).items()
        if value not in (None, getattr(sweep, key))
    ]
    # The parent run stays the same when cells are added, and changes with what they share.
    shared = sweep.model_dump(exclude={"grid", "cells", "seeds", "data"}, exclude_none=True)
    shared.get("tpe", {}).pop("trials", None)
    trial = Trial(
        name=f"{name}/{'-'.join(parts)}-seed{cell.seed}",
        study="oyallon",
        fingerprint=_fingerprint(settings, data),
        group=name,
        group_key=digest(
            name, shared, prepared[sweep.data].content_hash, version_key("training", {})
        ),
        data=cell.data,
        params=params | _raised_versions(settings),
        searched=searched,
    )
    return Job(trial, settings, data)


def montavon_settings(study: Montavon) -> list[MontavonSettings]:
    """What a network does not use is left at zero, so that changing it retrains nothing."""
    return [
        MontavonSettings(
            network=network,
            training=training,
            epochs=0 if training == "none" else study.epochs,
            batch_size=0 if training == "none" else study.batch_size,
            learning_rates=() if training == "none" else tuple(study.learning_rates),
            pretraining_epochs=study.pretraining_epochs if network == "pmlp" else 0,
            seed=study.seed,
        )
        for network in dict.fromkeys(study.networks)
        for training in dict.fromkeys(study.trainings)
    ]


def montavon_job(study: Montavon, settings: MontavonSettings, data: Prepared) -> Job:
    shared = study.model_dump(exclude={"networks", "trainings", "data"})
    params = shared | {
        "dataset": data.name,
        "data_hash": data.content_hash,
        "budget": _epochs(study.epochs),
        "network": settings.network,
        "training": settings.training,
    }
    trial = Trial(
        name=f"montavon/{settings.network}-{settings.training}",
        study="montavon",
        fingerprint=_fingerprint(settings, data),
        group="montavon",
        group_key=digest("montavon", shared, data.content_hash, version_key("training", {})),
        data=study.data,
        params=params | _raised_versions(settings),
    )
    return Job(trial, settings, data)


def check_fits_montavon(study: Montavon, data: Prepared) -> None:
    _, height, width = data.shape
    needs = {
        f"at least {FEWEST_MONTAVON_ROWS} training images": data.train_rows < FEWEST_MONTAVON_ROWS,
        "square images, to rotate them": "alternate" in study.trainings and height != width,
        "values from 0 to 1, for the RBMs": "pmlp" in study.networks and not data.in_unit_range,
        f"images of at least {SMALLEST_MONTAVON_SIDE} pixels a side": "cnn" in study.networks
        and min(height, width) < SMALLEST_MONTAVON_SIDE,
    }
    for need, unmet in needs.items():
        if unmet:
            raise LayerscopeError(f"montavon.data: {data.key} does not have {need}.")


def _fingerprint(settings: Settings, data: Prepared) -> str:
    return digest(
        asdict(settings), data.content_hash, version_key("training", versions_of(settings))
    )


def _raised_versions(settings: Settings) -> dict[str, str]:
    """As a parameter, so that a report keeps runs of different versions apart."""
    raised = [f"{name} {number}" for name, number in versions_of(settings).items() if number != 1]
    return {"version": ", ".join(raised)} if raised else {}


def _epochs(count: int) -> str:
    return "1 epoch" if count == 1 else f"{count} epochs"
