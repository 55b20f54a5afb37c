"""The trial function: what a worker runs, on this machine or on a cluster."""

import errno
import gc
import shutil
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch

from layerscope.devices import is_out_of_memory, torch_device, tune_for_training
from layerscope.files import OUTCOME, PROVENANCE, WEIGHTS, file_digest, remove, write_json
from layerscope.pipeline.origins import check_unchanged, located, users_error
from layerscope.pipeline.outcomes import machine, write_failure
from layerscope.pipeline.plan import Job
from layerscope.pipeline.snapshots import SNAPSHOT
from layerscope.privacy import without_folders
from layerscope.studies import STUDIES
from layerscope.training.outcome import Curves, OnProgress, Outcome, Workplace, epochs_in
from layerscope.training.weights import write_network

SECONDS_BETWEEN_REPORTS = 1.0


def train_into(
    result: Path,
    work: Path,
    job: Job,
    images: Any,
    device: str,
    threads: int | None,
    report: OnProgress,
) -> None:
    """Train, resuming from the checkpoints in `work`, and write the trial's files to `result`."""
    tune_for_training()
    if threads:
        torch.set_num_threads(threads)
    started, curves = time.perf_counter(), {}

    def on_epoch(outcome: Outcome) -> None:
        curves.update(outcome.curves)
        keep_snapshot(work, job, outcome)

    check_unchanged(job.origin)
    try:
        # Even starting CUDA fails on a card that other workers have filled.
        if (target := torch_device(device)).type == "cuda":
            torch.cuda.set_device(target)
            torch.cuda.reset_peak_memory_stats()
        place = Workplace(target, work, _now_and_then(report), job.rivals, on_epoch)
        outcome = STUDIES[job.trial.study].train(located(job.settings), images, place)
        _write(result, job, outcome, target, time.perf_counter() - started)
    except ReplayedError:
        write_json(result / OUTCOME, job.stored or {})
    except (Exception, SystemExit) as error:
        remove(result / WEIGHTS)
        if is_out_of_memory(error):
            write_failure(result, "ran out of memory")
        # A full disk is no fault of the trial's, and its checkpoint must stay.
        elif job.origin and getattr(error, "errno", None) not in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
        ):
            reason = str(users_error(error, "The trial")).rstrip(".")
            lines = "".join(traceback.format_exception(error)).splitlines()
            write_failure(
                result, reason, curves=curves, traceback="\n".join(map(without_folders, lines))
            )
        else:
            raise
    check_unchanged(job.origin)
    for snapshot in work.glob(SNAPSHOT.format("*")):
        shutil.copyfile(snapshot, result / snapshot.name)
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


class ReplayedError(Exception):
    """A replay has come as far as it needs to, along the course of the stored trial."""


def keep_snapshot(work: Path, job: Job, outcome: Outcome) -> None:
    if (epoch := epochs_in(outcome.curves)) not in job.epochs:
        return
    assert outcome.network is not None
    write_network(work / SNAPSHOT.format(epoch), outcome.network, outcome.blueprint)
    if job.stored and epoch == job.replayed_to:
        stored = job.stored["curves"]
        if all(stored.get(name, [])[:epoch] == curve for name, curve in outcome.curves.items()):
            raise ReplayedError


def _now_and_then(report: OnProgress) -> OnProgress:
    due = 0.0

    def throttled(share: float, curves: Curves) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + SECONDS_BETWEEN_REPORTS
            report(share, curves)

    return throttled


def _write(result: Path, job: Job, outcome: Outcome, device: torch.device, seconds: float) -> None:
    described = {name: getattr(outcome, name) for name in ("status", "reason", "scores", "curves")}
    if outcome.network is not None:
        write_network(result / WEIGHTS, outcome.network, outcome.blueprint)
        described["weights"] = file_digest(result / WEIGHTS)
    # Whoever builds the network again can then tell whether its code is still the same.
    described |= {"read": job.origin["read"]} if job.origin else {}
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
