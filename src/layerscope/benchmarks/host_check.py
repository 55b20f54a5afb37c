"""Proving the GPU path on a host: parity, a small tracked sweep, and the benchmark."""

import multiprocessing
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch

from layerscope.benchmarks import training
from layerscope.benchmarks.harness import describe_machine
from layerscope.benchmarks.network_parity import extraction_parity, training_parity
from layerscope.benchmarks.parity import check_parity
from layerscope.benchmarks.probes import benchmark_probes
from layerscope.console import say
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.official import load_built_in
from layerscope.devices import free_bytes, torch_device, tune_for_training
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.files import write_json
from layerscope.numerics.backend import select_backend
from layerscope.pipeline.isolation import follow_parent
from layerscope.studies.oyallon.recipe import train_plain
from layerscope.studies.oyallon.study import PlainSettings
from layerscope.tracking.client import connect
from layerscope.tracking.location import sqlite_uri
from layerscope.tracking.reading import fetch_runs
from layerscope.training.outcome import Workplace

# The work is sized to need much less, so these only end a part that hangs.
PART_SECONDS, FAST_RECIPE_SECONDS = 480, 1800
# Work is planned at half the card's measured matrix rate.
PLANNED_EPOCH_SECONDS, PLANNED_RECIPE_SECONDS = 15, 480
WIDTHS = (512, 256, 128, 64, 32)
# An image's activations in float32, for each channel, with room for the optimiser and cuDNN.
BYTES_PER_IMAGE_AND_CHANNEL = 80_000
MATRIX_SIDE = 8192
RUN_STAGES = """
import runpy, sys
for stage in sys.argv[1:]:
    runpy.run_module(f"layerscope.stages.{stage}", run_name="__main__")
"""
SMALL_SWEEP = """
studies: [oyallon, montavon]
sweeps:
  check: {{epochs: 1, batch_size: 64, width: 4, depth: 7, grid: {{degree: [0.5, 1]}}}}
montavon: {{networks: [pmlp], trainings: [alternate], epochs: 1, pretraining_epochs: 1}}
probes: {{oyallon: [knn], montavon: [knn], max_rows: 300, maps: false}}
data: {{}}
models: {{}}
device: {device}
sweep: {{workers: {workers}}}
"""
FAST_EPOCHS, FAST_BATCH_SIZE = 40, 512
# The narrowest network passes this within four epochs on a CPU.
LEAST_FAST_ACCURACY = 0.8

Records = list[dict[str, Any]]
Part = tuple[Callable[[], Records], float]  # with its limit in seconds


def check_host(device: str, out: Path, cifar10: Path | None, only: Sequence[str] = ()) -> bool:
    """Write `out` after each part. Return whether all that ran worked and gave the same answers.

    This process never starts CUDA, since some cards admit one process at a time.
    """
    cards = max(1, torch.cuda.device_count())
    work: dict[str, Callable[[], Records]] = {
        "probes": partial(check_parity, device),
        "extraction": partial(
            extraction_parity, list(dict.fromkeys([device, f"cuda:{cards - 1}"]))
        ),
        "training": partial(training_parity, device),
        "sweep": partial(tracked_sweep, device, min(2, cards)),
        "probe-speed": partial(probe_speed, device),
        "training-speed": partial(training_speed, device),
        "wide-training-speed": partial(wide_training_speed, device),
    }
    parts: dict[str, Part] = {name: (part, PART_SECONDS) for name, part in work.items()}
    if cifar10:
        images = load_built_in("cifar10", cifar10, cifar10)
        parts["fast-recipe"] = partial(sized_fast_recipe, images, device), FAST_RECIPE_SECONDS
    if unknown := [name for name in only if name not in parts]:
        hint = "It needs --cifar10." if unknown[0] == "fast-recipe" else None
        raise LayerscopeError(
            f"There is no part {unknown[0]!r}. {hint or did_you_mean(unknown[0], parts)}"
        )
    results = {"machine": describe_machine(), "torch": torch.__version__}
    results |= in_own_process(partial(describe_card, device), PART_SECONDS)
    return run_parts({name: parts[name] for name in only or parts}, results, out)


def run_parts(parts: dict[str, Part], results: dict[str, Any], out: Path) -> bool:
    results |= {name: {"unfinished": "it did not start"} for name in parts}
    passed = True
    for name, (part, seconds) in parts.items():
        write_json(out, results)
        started = time.monotonic()
        try:
            records = in_own_process(part, seconds)
            results[name] = {"seconds": time.monotonic() - started, "records": records}
            agrees = all(record.get("agrees") is not False for record in records)
            verdict = "passed" if agrees else "an answer differs"
        except TimeoutError:
            results[name] = {"unfinished": (verdict := "the time ran out")}
        except Exception:
            results[name], verdict = {"error": traceback.format_exc()}, "it failed"
        say(f"{name}: {verdict}.")
        passed &= verdict == "passed"
    write_json(out, results)
    return passed


def in_own_process(part: Callable[[], Any], seconds: float) -> Any:
    """A CUDA error spoils its process for good, and a kernel that hangs ignores signals."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), follow_parent) as pool:
        future = pool.submit(part)
        (process,) = (psutil.Process(pid) for pid in pool._processes)
        try:
            return future.result(seconds)
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (*process.children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def describe_card(device: str) -> dict[str, Any]:
    target = torch_device(device)
    select_backend(device)
    rate = training.matrix_rate(target, MATRIX_SIDE)
    name = torch.cuda.get_device_name(target)
    return {"gpu": name, "free_bytes": free_bytes(target), "operations_per_second": rate}


def probe_speed(device: str) -> Records:
    return list(map(asdict, benchmark_probes(["gpu"], device=device)))


def training_speed(device: str) -> Records:
    lines = training.training_measurements(torch_device(device), widths=(32,), degrees=(0.5,))
    return list(map(asdict, lines))


def widest_that_fits(rate: float, free: int, batch_size: int, images: int, seconds: float) -> int:
    """Return the width at which a card trains on so many images in the time, or the narrowest."""
    fitting = (
        width
        for width in WIDTHS
        if images * training.flops_per_image(width) <= seconds * rate / 2
        and batch_size * width * BYTES_PER_IMAGE_AND_CHANNEL <= free
    )
    return next(fitting, WIDTHS[-1])


def _width_for(device: torch.device, batch_size: int, images: int, seconds: float) -> int:
    rate = training.matrix_rate(device, MATRIX_SIDE)
    return widest_that_fits(rate, free_bytes(device), batch_size, images, seconds)


def wide_training_speed(device: str) -> Records:
    target, size, steps = torch_device(device), training.BATCH_SIZE, training.GPU_STEPS
    width = _width_for(target, size, steps * size, PLANNED_EPOCH_SECONDS)
    return list(map(asdict, training.share_of_matrix_rate(target, width, MATRIX_SIDE, steps)))


def sized_fast_recipe(images: ImageSet, device: str) -> Records:
    target, seen = torch_device(device), FAST_EPOCHS * len(images.train_labels)
    width = _width_for(target, FAST_BATCH_SIZE, seen, PLANNED_RECIPE_SECONDS)
    return [fast_recipe(images, target, width, FAST_EPOCHS)]


def tracked_sweep(device: str, workers: int) -> Records:
    with TemporaryDirectory() as folder:
        Path(folder, "params.yaml").write_text(SMALL_SWEEP.format(device=device, workers=workers))
        # `check` starts CUDA, so its process must end before a worker needs the card.
        run_stages(Path(folder), "check")
        run_stages(Path(folder), "data", "sweep", "train", "features", "probes", "track")
        return where_runs_ran(Path(folder), device)


def run_stages(project: Path, *stages: str) -> None:
    """They run in one process, without DVC, and log to the project's own databases."""
    elsewhere = ("MLFLOW_TRACKING_URI", "OPTUNA_STORAGE", "DVC_ROOT")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    command = [sys.executable, "-c", RUN_STAGES, *stages]
    subprocess.run(command, cwd=project, env=environment, check=True)


def where_runs_ran(project: Path, device: str) -> Records:
    runs = fetch_runs(connect(sqlite_uri(project / "mlflow.db")))
    return [
        {
            "run": run.name,
            "scores": run.scores,
            "probes": (probed := run.profile.provenance if run.profile else {}),
            "agrees": probed.get("device") == device
            and (run.scores.get("peak_gpu_memory_bytes", 0) > 0) == (device == "cuda"),
        }
        for run in runs
    ]


def fast_recipe(images: ImageSet, device: torch.device, width: int, epochs: int) -> dict[str, Any]:
    tune_for_training()
    cell = PlainSettings(width=width, epochs=epochs, batch_size=FAST_BATCH_SIZE, validation=0)
    settings = cell.on(images)
    with TemporaryDirectory() as work:
        outcome = train_plain(settings, images, Workplace(device, Path(work)))
    return {
        "dataset": images.name,
        "width": width,
        "budget": settings.logged()["budget"],
        "status": outcome.status,
        **outcome.scores,
        "agrees": outcome.scores.get("test_accuracy", 0) >= LEAST_FAST_ACCURACY,
    }
