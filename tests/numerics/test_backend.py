import ast
import os
import sys
from functools import reduce
from pathlib import Path

import joblib
import numpy as np
import pytest

import layerscope
from layerscope.errors import LayerscopeError
from layerscope.numerics import backend as backends
from layerscope.numerics import gpu_kernels
from layerscope.numerics.backend import Backend, select_backend, thread_limit


def test_cuda_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(LayerscopeError, match=r"CuPy is missing.*`cuda` extra"):
        select_backend("cuda")


def test_cuda_without_a_gpu_never_falls_back(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.cuda, "is_available", lambda: False)
    with pytest.raises(LayerscopeError, match="finds no GPU"):
        select_backend("cuda")


def test_auto_with_a_gpu_but_no_cupy_says_so_once(monkeypatch):
    said = []
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(backends, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(backends, "say", said.append)
    backends._say_once.cache_clear()
    assert [select_backend("auto").device for _ in range(2)] == ["cpu", "cpu"]
    assert len(said) == 1
    assert "CuPy is missing" in said[0]


def test_auto_takes_the_gpu_and_sizes_blocks_from_its_free_memory(stand_in, monkeypatch):
    monkeypatch.setattr(backends, "has_nvidia_driver", lambda: True)
    roomy = select_backend("auto")
    monkeypatch.setattr(stand_in, "FREE_BYTES", stand_in.FREE_BYTES // 4)
    assert roomy.on_gpu
    assert select_backend("auto").block_bytes == roomy.block_bytes // 4


def test_mistyped_device():
    with pytest.raises(LayerscopeError, match="Did you mean 'cuda'"):
        select_backend("cudda")


@pytest.mark.parametrize(
    ("asked", "expected"), [("1", 1), ("2,1", 2), ("64", 4), ("", 4), ("0", 4)]
)
def test_omp_num_threads_can_only_lower_the_threads(monkeypatch, asked, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert thread_limit() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_the_affinity(request):
    cores = os.sched_getaffinity(0)
    request.addfinalizer(lambda: os.sched_setaffinity(0, cores))
    os.sched_setaffinity(0, {min(cores)})
    assert thread_limit() == 1


def test_nested_maps_keep_their_order_and_do_not_deadlock():
    backend = Backend(np, "cpu", 1, threads=2)
    sums = backend.map(lambda n: sum(backend.map(abs, range(n))), range(20))
    assert sums == [n * (n - 1) // 2 for n in range(20)]


def test_the_stand_in_is_strict(stand_in):
    array = stand_in.ones(3)
    for slip in (np.asarray, np.sqrt, lambda a: a + np.ones(3), lambda a: a[np.arange(2)]):
        with pytest.raises(TypeError):
            slip(array)


def test_every_cupy_name_that_we_use_exists():
    cupy = pytest.importorskip("cupy")
    used = set()
    for folder in ("numerics", "probes"):
        for path in (Path(layerscope.__file__).parent / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                parts = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else []
                for root in {"xp", "cupy"}.intersection(parts):
                    if all(part.isidentifier() for part in parts):
                        used.add(tuple(parts[parts.index(root) + 1 :]))
    assert {("linalg", "eigh"), ("RawKernel",), ("cuda", "runtime", "memGetInfo")} <= used
    assert all(reduce(getattr, name, cupy) is not None for name in used)
    pool = cupy.cuda.MemoryPool
    assert all(hasattr(pool, name) for name in ("total_bytes", "free_bytes", "free_all_blocks"))


@pytest.mark.parametrize("name", gpu_kernels.SOURCES)
def test_raw_kernels_compile_for_an_h100(name):
    pytest.importorskip("cupy")
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(gpu_kernels.SOURCES[name], f"{name}.cu", [], [])
    try:
        nvrtc.compileProgram(
            program, ["--gpu-architecture=sm_90", f"-DTHREADS={gpu_kernels.THREADS}"]
        )
        assert name.encode() in nvrtc.getCUBIN(program)
    finally:
        print(nvrtc.getProgramLog(program))
        nvrtc.destroyProgram(program)
