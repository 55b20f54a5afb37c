"""The memory that the streaming probes take beside a mapped feature file."""

import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from layerscope.benchmarks.harness import OURS, Measurement, reset_peak_memory
from layerscope.benchmarks.inputs import synthetic_features
from layerscope.feature_files import read_features, write_features
from layerscope.probes.choosing import BUILT_IN
from layerscope.profiling import probe_arrays

SHAPE = 500_000, 50_000, 768, 20
LIMIT_BYTES = 10**9
SAMPLE_SECONDS = 0.005
STREAMING = [name for name, probe in BUILT_IN.items() if probe.streams]


def memory_measurement() -> Measurement:
    train, test, width, classes = SHAPE
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "features.npz")
        write_features(path, synthetic_features(*SHAPE))
        wall, cpu = time.perf_counter(), time.process_time()
        peak = peak_beside_files(
            lambda: probe_arrays(*read_features(path), probes=STREAMING, device="cpu", maps=False)
        )
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    work = (
        f"{' + '.join(STREAMING)}: {train:,} + {test:,} × {width:,} on disk, {classes} classes. "
        f"The ratio is {LIMIT_BYTES / 1e9:g} GB over the peak"
    )
    return Measurement(work, OURS, wall, cpu, peak, LIMIT_BYTES / max(peak, 1), target=1)


def peak_beside_files(run: Callable[[], object]) -> int:
    """Sample the resident memory, since the system's own peak counts the pages of mapped files."""
    process, done = psutil.Process(), threading.Event()

    def held() -> int:
        memory = process.memory_info()
        # Only Linux tells the pages of files apart. Elsewhere they are counted.
        return memory.rss - getattr(memory, "shared", 0)

    def watch() -> int:
        peak = before
        while not done.wait(SAMPLE_SECONDS):
            peak = max(peak, held())
        return peak - before

    reset_peak_memory()
    before = held()
    with ThreadPoolExecutor(1) as watcher:
        peak = watcher.submit(watch)
        try:
            run()
        finally:
            done.set()
    return peak.result()
