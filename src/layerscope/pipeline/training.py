"""The trial function: what a worker runs, on this machine or on a cluster."""

import gc
import time
from pathlib import Path

import numpy as np
import torch

from layerscope.datasets.image_set import ImageSet
from layerscope.devices import keep_freed_memory, torch_device
from layerscope.files import OUTCOME, PROVENANCE, WEIGHTS, file_digest, write_json
from layerscope.pipeline.outcomes import machine, write_failure
from layerscope.pipeline.plan import Job
from layerscope.studies import STUDIES
from layerscope.training.outcome import Curves, OnProgress, Outcome, Workplace
from layerscope.training.weights import write_network

SECONDS_BETWEEN_REPORTS = 1.0


def train_into(
    result: Path,
    work: Path,
    job: Job,
    images: ImageSet,
    device: str,
    threads: int | None,
    report: OnProgress,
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
    started = time.perf_counter()
    try:
        place = Workplace(target, work, _now_and_then(report), job.rivals)
        outcome = STUDIES[job.trial.study].train(job.settings, images, place)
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


def _now_and_then(report: OnProgress) -> OnProgress:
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
    for name, array in outcome.arrays.items():
        np.save(result / f"{name}.npy", array)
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
