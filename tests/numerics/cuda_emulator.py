"""Runs a CUDA kernel's own source on the CPU, each thread as a fibre that yields at barriers."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

PRELUDE = r"""
#define _XOPEN_SOURCE 700
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define __global__
#define __device__ static
#define __shared__ static
static struct { unsigned x; } threadIdx, blockIdx, blockDim = {THREADS};
static struct { ucontext_t context; char spare[1024]; } scheduler, fibres[THREADS];
static char stacks[THREADS][65536];
static bool finished[THREADS];
static void** arguments;
static void __syncthreads() { swapcontext(&fibres[threadIdx.x].context, &scheduler.context); }
static float __int_as_float(int i) { float f; memcpy(&f, &i, 4); return f; }
static int __float_as_int(float f) { int i; memcpy(&i, &f, 4); return i; }
"""

LAUNCHER = r"""
static void thread() { CALL; finished[threadIdx.x] = true; }
// Returns 1 if some threads ended while others waited at a barrier, which would hang a GPU.
extern "C" int launch(unsigned blocks, void** given) {
    arguments = given;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (int t = 0; t < THREADS; t++) {
            getcontext(&fibres[t].context);
            fibres[t].context.uc_stack.ss_sp = stacks[t];
            fibres[t].context.uc_stack.ss_size = sizeof stacks[t];
            fibres[t].context.uc_link = &scheduler.context;
            makecontext(&fibres[t].context, thread, 0);
            finished[t] = false;
        }
        for (int pass = 0, ended = 0; ended < THREADS; pass++) {
            if (ended) return 1;
            // Changing the order exposes code that relies on it.
            for (int t = 0; t < THREADS; t++) {
                threadIdx.x = pass % 3 ? t : THREADS - 1 - t;
                swapcontext(&scheduler.context, &fibres[threadIdx.x].context);
                ended += finished[threadIdx.x];
            }
        }
    }
    return 0;
}
"""

DTYPES = {"float": np.float32, "double": np.float64, "long long": np.int64}


@cache
def _build(source, options):
    compiler = shutil.which("c++") or pytest.skip("Emulating CUDA kernels needs a C++ compiler.")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernel.so"
        command = [compiler, "-O1", "-shared", "-fPIC", *options, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(library))


def launch(source, name, options, grid, block, arguments):
    """Arguments are NumPy arrays and scalars, of the types that the kernel declares."""
    declared = re.search(rf"void {name}\((.*?)\)", source, re.DOTALL)[1].split(",")
    kinds = [parameter.strip().rsplit(" ", 1)[0] for parameter in declared]
    assert f"-DTHREADS={block[0]}" in options
    words = []
    for kind, argument in zip(kinds, arguments, strict=True):
        assert argument.dtype == DTYPES[kind.removeprefix("const ").removesuffix("*")], kind
        assert isinstance(argument, np.ndarray) == kind.endswith("*")
        assert argument.flags.c_contiguous, "A raw kernel knows nothing of strides."
        words.append(argument.ctypes.data if kind.endswith("*") else int(argument))
    call = f"{name}({', '.join(f'({kind})arguments[{i}]' for i, kind in enumerate(kinds))})"
    library = _build(PRELUDE + source + LAUNCHER.replace("CALL", call), options)
    assert library.launch(grid[0], (ctypes.c_void_p * len(words))(*words)) == 0
