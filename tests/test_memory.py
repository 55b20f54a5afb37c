"""Memory limits, on control groups that are laid out in a folder."""

from types import SimpleNamespace

import psutil
import pytest

from layerscope import memory
from layerscope.capture.storage import RowStore
from layerscope.numerics.backend import select_backend

GB = 2**30


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """A machine of 64 GB with 50 free, where this process holds 1."""
    machine = SimpleNamespace(total=64 * GB, available=50 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB))
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


CONTAINER = {"own": "0::/", "memory.max": 8 * GB, "memory.stat": f"anon {2 * GB}\nfile {6 * GB}"}
SLURM_STEP = {
    "own": "0::/slurm/job_1/step_0",
    "slurm/job_1/step_0/memory.max": "max",
    "slurm/job_1/memory.max": 16 * GB,
    "slurm/job_1/memory.stat": f"anon {3 * GB}\nshmem {GB}",
    "slurm/job_2/memory.max": GB,
}
OLD_DOCKER = {
    "own": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
    "memory/memory.limit_in_bytes": 4 * GB,
    "memory/memory.stat": f"rss 0\ntotal_cache {GB}\ntotal_rss {3 * GB}",
}
UNLIMITED = {"own": "4:memory:/", "memory/memory.limit_in_bytes": 2**63 - 4096}


@pytest.mark.parametrize(
    ("files", "total", "available"),
    [
        ({}, 64, 50),
        (UNLIMITED, 64, 50),
        (CONTAINER, 8, 6),
        (SLURM_STEP, 16, 12),
        (OLD_DOCKER, 4, 1),
        ({"own": "0::/", "memory.max": 8 * GB}, 8, 7),
    ],
)
def test_the_tightest_group_counts(groups, files, total, available):
    groups(files)
    assert memory.host_memory() == (total * GB, available * GB)


@pytest.mark.parametrize(
    ("variables", "total"),
    [
        ({"MEM_PER_NODE": "32768"}, 32),
        ({"MEM_PER_CPU": "2048", "CPUS_ON_NODE": "4"}, 8),
        ({"MEM_PER_NODE": "0"}, 64),
    ],
)
def test_slurm_counts_without_groups(groups, monkeypatch, variables, total):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.host_memory() == (total * GB, min(50, total - 1) * GB)


def test_probes_and_features_keep_to_the_limit(groups):
    groups(CONTAINER)
    assert select_backend("cpu").memory_bytes() == 8 * GB
    assert RowStore(None, None)._memory_budget == 6 * GB / 4
