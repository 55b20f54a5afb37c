"""Fixtures that run a test on the CPU, on the stand-in for CuPy, and on a GPU if there is one."""

import sys
from dataclasses import replace

import pytest
import scipy.linalg  # noqa: F401 (loads its own BLAS, for the controller to find)
from threadpoolctl import ThreadpoolController

from layerscope.numerics import backend as backends
from layerscope.numerics import gpu_kernels
from tests.numerics.stand_in import StandInCupy

ONE_THREAD = ThreadpoolController()
STAND_IN = StandInCupy()
PLACES = ["cpu", "stand-in"] + ["gpu"] * backends.select_backend("auto").on_gpu


@pytest.fixture(autouse=True)
def one_blas_thread():
    """The oracles' small products take many times longer on several threads."""
    with ONE_THREAD.limit(limits=1):
        yield


@pytest.fixture
def stand_in(monkeypatch):
    """Make device="cuda" mean the stand-in, which runs none of the CPU kernels."""
    monkeypatch.setitem(sys.modules, "cupy", STAND_IN)
    # Emulated threads are slow, and a few are enough to exercise the reductions.
    monkeypatch.setattr(gpu_kernels, "THREADS", 4)
    return STAND_IN


@pytest.fixture(params=PLACES)
def device(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def backend(device):
    return backends.select_backend(device)


@pytest.fixture
def small_blocks(backend):
    """The same back end with blocks of an awkward size, so that small inputs span many."""
    return replace(backend, block_bytes=20_000, threads=1 if backend.on_gpu else 3)
