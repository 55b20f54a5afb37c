"""Timing layerscope and its peers on one piece of work, and the table that results."""

import ctypes
import gc
import importlib
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope.numerics.backend import thread_limit

OURS = "layerscope"
# Short work is repeated, and its best time counts: noise only ever adds.
REPEAT_FOR_SECONDS = 2.0
MOST_REPEATS = 5


@dataclass(frozen=True)
class Contender:
    """`run` does the work and returns its answer. `needs` is a module, imported before timing.

    Peers that share a name are settings of one tool, and the fastest of them counts.
    """

    name: str
    run: Callable[[], Any]
    needs: str | None = None


@dataclass(frozen=True)
class Measurement:
    """A line of the table. A peer that is not installed has no `seconds`."""

    work: str
    tool: str
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_bytes: int | None = None  # Host memory beyond what the process held before.
    ratio: float | None = None  # This peer's time over layerscope's.
    agrees: bool | None = None
    target: float | None = None  # The ratio to reach, on the fastest peer's line.


def compare(
    work: str,
    ours: Callable[[], Any],
    peers: Sequence[Contender],
    agree: Callable[[Any, Any], bool],
    target: float = 1.0,
) -> list[Measurement]:
    """Time layerscope, then each peer. `agree` gets layerscope's answer, then the peer's."""
    expected, seconds, cpu_seconds, peak = _time(ours)
    best: dict[str, tuple[Any, float, float, int | None]] = {}
    for peer in peers:
        if is_installed(peer.needs):
            timed = _time(peer.run)
            best[peer.name] = min(best.get(peer.name, timed), timed, key=lambda run: run[1])

    lines = [Measurement(work, OURS, seconds, cpu_seconds, peak)]
    fastest = min(best, key=lambda name: best[name][1], default=None)
    for name in dict.fromkeys(peer.name for peer in peers):
        if name not in best:
            lines.append(Measurement(work, name))
            continue
        answer, wall, cpu, memory = best[name]
        agrees, goal = bool(agree(expected, answer)), target if name == fastest else None
        lines.append(Measurement(work, name, wall, cpu, memory, wall / seconds, agrees, goal))
    return lines


def is_installed(module: str | None) -> bool:
    try:
        return module is None or bool(importlib.import_module(module))
    except ImportError:
        return False


def _time(run: Callable[[], Any]) -> tuple[Any, float, float, int | None]:
    """Return the answer, the best wall and CPU seconds, and the peak memory."""
    held = reset_peak_memory()
    times: list[tuple[float, float]] = []
    while len(times) < MOST_REPEATS and sum(wall for wall, _ in times) < REPEAT_FOR_SECONDS:
        wall, cpu = time.perf_counter(), time.process_time()
        answer = run()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return answer, *min(times), None if held is None else max(_memory("VmHWM") - held, 0)


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak_memory() -> int | None:
    """Return the bytes held now, or None where the peak cannot be reset (outside Linux)."""
    gc.collect()
    # Memory that glibc has kept from earlier work would be reused without being counted.
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        return _memory("VmRSS")
    except (OSError, IndexError):
        return None


def markdown_table(lines: Iterable[Measurement]) -> str:
    rows = [["Work", "Tool", "Time", "Peak memory", "Ratio", "Answers", "Target"], ["---"] * 7]
    previous = None
    for line in lines:
        met = line.ratio is not None and line.target is not None and line.ratio >= line.target
        rows.append(
            [
                "" if line.work == previous else line.work,
                line.tool,
                "missing" if line.seconds is None else f"{line.seconds:.3g} s",
                "" if line.peak_bytes is None else f"{line.peak_bytes / 1e6:,.0f} MB",
                "" if line.ratio is None else f"{line.ratio:.1f}×",
                {None: "", True: "agree", False: "DIFFER"}[line.agrees],
                "" if line.target is None else f"{line.target:g}× {'met' if met else 'MISSED'}",
            ]
        )
        previous = line.work
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return (
        f"{processor}, {thread_limit()} of {os.cpu_count()} cores, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
