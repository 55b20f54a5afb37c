"""How much of the machine's memory this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from layerscope.errors import LayerscopeError

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups, the file with the limit and the lines that count against it.
# Cached files are left out, since the kernel drops them to make room.
VERSION_1 = "memory.limit_in_bytes", ("total_rss", "total_shmem")
VERSION_2 = "memory.max", ("anon", "shmem")


class TooLargeError(LayerscopeError):
    """The work does not fit the memory of this device, but might fit another's."""


class Memory(NamedTuple):
    total: int
    available: int


def host_memory() -> Memory:
    """Return the machine's bytes, or fewer if a container or a Slurm job limits them."""
    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available), *_group_limits(), *_slurm_limits()]
    return Memory(min(each.total for each in limits), max(0, min(e.available for e in limits)))


def _group_limits() -> Iterator[Memory]:
    """A limit may lie on any group above ours. A container shows its own group as the root."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        limit_file, counted = VERSION_1 if controller else VERSION_2
        own = PurePosixPath(path.lstrip("/"))
        for folder in (GROUPS / controller / group for group in (own, *own.parents)):
            # Without a limit, the file is missing or holds "max".
            with suppress(OSError, ValueError):
                limit = int((folder / limit_file).read_text())
                yield Memory(limit, limit - _used_bytes(folder, counted))


def _used_bytes(group: Path, counted: tuple[str, ...]) -> int:
    try:
        lines = map(str.split, (group / "memory.stat").read_text().splitlines())
    except OSError:  # Some sandboxes give only the limit.
        return psutil.Process().memory_info().rss
    return sum(int(words[1]) for words in lines if words[0] in counted)


def _slurm_limits() -> Iterator[Memory]:
    """Some clusters watch a job's memory without control groups. Zero means the whole node."""
    node, each_cpu, cpus = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if limit := 2**20 * (node or each_cpu * cpus):
        yield Memory(limit, limit - psutil.Process().memory_info().rss)
