"""Messages and progress bars. They go to standard error; results go to standard output."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from layerscope.environment import keeping_random_state

# Importing Rich draws a random number.
with keeping_random_state():
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

SECONDS_BETWEEN_LOG_LINES = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_collectors: list[list[str]] = []


def say(message: str) -> None:
    if _collectors:
        _collectors[-1].append(message)
    else:
        console.print(message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Keep the messages for another process to show. No progress is shown meanwhile."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. A terminal gets a bar with an ETA, a log a line now and then."""
    if _collectors:
        yield lambda amount: None
        return
    started = last_line = time.monotonic()
    done = 0.0
    interactive = console.is_terminal or console.is_jupyter
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not interactive,
    )
    task = bar.add_task(description, total=total)

    def advance(amount: float) -> None:
        nonlocal done, last_line
        done += amount
        bar.advance(task, amount)
        now = time.monotonic()
        if not interactive and total and done and now - last_line > SECONDS_BETWEEN_LOG_LINES:
            last_line = now
            left = duration((now - started) * (total - done) / done)
            say(f"{description}: {done / total:.0%}, about {left} left")

    with bar if interactive else nullcontext():
        yield advance
