"""The trial function: what a worker runs, on this machine or on a cluster."""

import gc
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from layerscope.datasets.image_set import ImageSet
from layerscope.devices import keep_freed_memory, torch_device
from layerscope.files import write_json
from layerscope.networks.weights import write_network
from layerscope.pipeline.outcomes import machine, write_failure
from layerscope.project.fingerprints import file_digest
from layerscope.project.paths import OUTCOME, PROVENANCE, WEIGHTS
from layerscope.tracking.layout import RECEPTIVE_FIELDS
from layerscope.training.montavon import train_montavon
from layerscope.training.outcome import Curves, Outcome, Report
from layerscope.training.oyallon import train_plain
from layerscope.training.settings import PlainSettings, Settings

SECONDS_BETWEEN_REPORTS = 1.0


def train_into(
    result: Path,
    work: Path,
    settings: Settings,
    images: ImageSet,
    device: str,
    threads: int | None,
    report: Report,
) -> None:
    """Train, resuming from the checkpoints in `work`, and write the trial's files to `result`."""
    keep_freed_memory()
    if threads:
        torch.set_num_threads(threads)
    target = torch_device(device)
    on_gpu = target.type == "cuda"
    if on_gpu:
        torch.backends.cudnn.benchmark = True
        torch.cuda.reset_peak_memory_stats()
    train: Callable[..., Outcome] = (
        train_plain if isinstance(settings, PlainSettings) else train_montavon
    )
    started = time.perf_counter()
    try:
        outcome = train(settings, images, target, work, _now_and_then(report))
        _write(result, outcome, target, time.perf_counter() - started)
    except (MemoryError, RuntimeError) as error:
        # On the CPU torch has no class for this.
        too_big = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not too_big and "DefaultCPUAllocator" not in str(error):
            raise
        write_failure(result, "ran out of memory")
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()


def _now_and_then(report: Report) -> Report:
    due = 0.0

    def throttled(share: float, curves: Curves) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + SECONDS_BETWEEN_REPORTS
            report(share, curves)

    return throttled


def _write(result: Path, outcome: Outcome, device: torch.device, seconds: float) -> None:
    described = {name: getattr(outcome, name) for name in ("status", "reason", "scores", "curves")}
    if outcome.network is not None:
        write_network(result / WEIGHTS, outcome.network, outcome.blueprint)
        described["weights"] = file_digest(result / WEIGHTS)
    if outcome.receptive_fields is not None:
        np.save(result / RECEPTIVE_FIELDS, outcome.receptive_fields)
    write_json(result / OUTCOME, described)
    provenance = machine() | {
        "device": device.type,
        "threads": torch.get_num_threads(),
        "precision": "bfloat16" if outcome.bfloat16 else "float32",
        "torch": torch.__version__,
        "seconds": round(seconds, 2),
        "images_per_second": round(outcome.images_per_second, 1),
        "peak_gpu_memory_bytes": 0,
    }
    if device.type == "cuda":
        provenance["gpu"] = torch.cuda.get_device_name()
        provenance["peak_gpu_memory_bytes"] = torch.cuda.max_memory_allocated()
    write_json(result / PROVENANCE, provenance)
