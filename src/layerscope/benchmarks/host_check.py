"""Proving the GPU path on a host: parity, a small tracked sweep, and the benchmark."""

import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from layerscope.benchmarks.harness import describe_machine
from layerscope.benchmarks.parity import check_parity
from layerscope.benchmarks.probes import benchmark_probes
from layerscope.benchmarks.training import share_of_matrix_rate, training_measurements
from layerscope.console import say
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.official import load_built_in
from layerscope.devices import torch_device
from layerscope.files import write_json
from layerscope.numerics.backend import select_backend
from layerscope.studies.oyallon.recipe import train_plain
from layerscope.studies.oyallon.study import PlainSettings
from layerscope.tracking.client import connect
from layerscope.tracking.location import sqlite_uri
from layerscope.tracking.reading import fetch_runs
from layerscope.training.outcome import Workplace

LIMIT_SECONDS = 470
STAGES = ("check", "data", "sweep", "train", "features", "probes", "track", "report")
SMALL_SWEEP = """
studies: [oyallon, montavon]
sweeps:
  check: {{epochs: 2, batch_size: 32, width: 8, grid: {{degree: [0.5, 1]}}}}
montavon: {{networks: [pmlp], trainings: [alternate], epochs: 1, pretraining_epochs: 1}}
probes: {{}}
data: {{}}
models: {{}}
device: {device}
sweep: {{workers: 2}}
"""
FAST_EPOCHS = 40

Records = list[dict[str, Any]]


def check_host(device: str, out: Path, cifar10: Path | None) -> bool:
    """Write `out` after each part. Return whether all that ran worked and gave the same answers."""
    started, target = time.monotonic(), torch_device(device)
    select_backend(device)
    images = load_built_in("cifar10", cifar10, cifar10) if cifar10 else None
    parts: dict[str, Callable[[], Records]] = {
        "parity": lambda: check_parity(device),
        "sweep": lambda: tracked_sweep(device),
        "probes": lambda: list(map(asdict, benchmark_probes(["gpu"], device=device))),
        "training": lambda: list(map(asdict, training_measurements(target, widths=(32,)))),
        "wide training": lambda: list(map(asdict, share_of_matrix_rate(target, 512, 8192))),
    }
    if images:
        parts["fast recipe"] = lambda: [fast_recipe(images, target, 512, FAST_EPOCHS)]
    results: dict[str, Any] = {
        "machine": describe_machine(),
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
    }
    return run_parts(parts, results, out, LIMIT_SECONDS - (time.monotonic() - started))


class OutOfTime(BaseException):
    """Not an Exception, so that no library's handler swallows it."""


def run_parts(
    parts: dict[str, Callable[[], Records]], results: dict[str, Any], out: Path, seconds: float
) -> bool:
    def stop(*_: object) -> None:
        raise OutOfTime

    results |= {name: {"unfinished": "the time ran out"} for name in parts}
    passed = True
    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        for name, part in parts.items():
            say(f"Checking: {name}")
            started = time.monotonic()
            try:
                records = part()
                results[name] = {"seconds": time.monotonic() - started, "records": records}
                passed &= all(record.get("agrees") is not False for record in records)
            except Exception:
                results[name], passed = {"error": traceback.format_exc()}, False
            write_json(out, results)
    except OutOfTime:
        passed = False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    write_json(out, results)
    return passed


def tracked_sweep(device: str) -> Records:
    """Run each stage without DVC, and read back from MLflow what really ran where."""
    elsewhere = ("MLFLOW_TRACKING_URI", "OPTUNA_STORAGE", "DVC_ROOT")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    with TemporaryDirectory() as folder:
        Path(folder, "params.yaml").write_text(SMALL_SWEEP.format(device=device))
        for stage in STAGES:
            command = [sys.executable, "-m", f"layerscope.stages.{stage}"]
            subprocess.run(command, cwd=folder, env=environment, check=True)
        runs = fetch_runs(connect(sqlite_uri(Path(folder, "mlflow.db"))))
    return [
        {
            "run": run.name,
            "scores": run.scores,
            "probes": (probed := run.profile.provenance if run.profile else {}),
            "agrees": probed.get("device") == device
            and (run.scores["peak_gpu_memory_bytes"] > 0) == (device == "cuda"),
        }
        for run in runs
    ]


def fast_recipe(images: ImageSet, device: torch.device, width: int, epochs: int) -> dict[str, Any]:
    settings = PlainSettings(width=width, epochs=epochs, batch_size=512, validation=0).on(images)
    with TemporaryDirectory() as work:
        outcome = train_plain(settings, images, Workplace(device, Path(work)))
    budget = settings.logged()["budget"]
    return {"dataset": images.name, "width": width, "budget": budget, **outcome.scores}
