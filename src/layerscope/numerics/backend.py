"""Where arrays live, how large a block of work is, and how blocks are spread over the machine."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from layerscope.console import say
from layerscope.errors import LayerscopeError, did_you_mean

Array: TypeAlias = Any  # A NumPy or a CuPy array.
Item = TypeVar("Item")
Result = TypeVar("Result")

DEVICES = ("auto", "cpu", "cuda")
CPU_BLOCK_BYTES = 2**20  # A core's level-2 cache.
LARGEST_GPU_BLOCK_BYTES = 2**31
INSTALL_CUPY = "Install layerscope's `cuda` extra (cupy-cuda13x), or cupy-cuda12x for CUDA 12."
_DLPACK_CUDA = 2
_worker = threading.local()


@dataclass(frozen=True)
class Backend:
    """`xp` is the array module. Its kernels are Numba's on `cpu`, and CUDA's on `cuda`."""

    xp: Any
    device: str
    block_bytes: int
    threads: int = 1

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def steps_between_checks(self) -> int:
        """How many steps a solver takes before it asks whether it is done, which stalls a GPU."""
        return 4 if self.on_gpu else 1

    def asarray(self, array: Any) -> Array:
        """Move an array here. One that is on the GPU already gets there without a copy."""
        if not self.on_gpu:
            return self.to_host(array)
        return self.xp.from_dlpack(array) if is_on_gpu(array) else self.xp.asarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array.get() if is_on_gpu(array) else np.asarray(array)

    def blocks(self, count: int, item_bytes: int, at_least: int = 1) -> list[slice]:
        """Cut `count` items into blocks. Matrix products need `at_least` rows to run at speed."""
        return slices(count, max(at_least, self.block_bytes // max(item_bytes, 1)))

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self.imap(work, items))

    def imap(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield results in order, so that sums over them do not depend on the threads."""
        items = list(items)
        if min(self.threads, len(items)) < 2 or hasattr(_worker, "busy"):
            yield from map(work, items)
        else:
            yield from _pool(self.threads, os.getpid()).map(work, items)

    @contextmanager
    def one_blas_thread(self) -> Iterator[None]:
        """Blocks run in parallel already, and small products suffer from BLAS threads."""
        with _blas().limit(limits=1):
            yield

    def memory_bytes(self) -> int:
        return _free_gpu_bytes(self.xp) if self.on_gpu else psutil.virtual_memory().total

    def held_gpu_bytes(self) -> int | None:
        """CuPy's pool keeps what it has taken, so its size is the peak so far."""
        return self.xp.get_default_memory_pool().total_bytes() if self.on_gpu else None

    def release_memory(self) -> None:
        """Hand CuPy's spare memory back, since torch cannot use it."""
        if self.on_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def is_on_gpu(array: Any) -> bool:
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] == _DLPACK_CUDA


def thread_limit() -> int:
    """The cores that this process may use, by its affinity, its container and OMP_NUM_THREADS."""
    import joblib  # It is slow to import, and many callers of this module never count cores.

    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    cores = joblib.cpu_count()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores


def check_device_name(device: str) -> None:
    if device not in DEVICES:
        raise LayerscopeError(f"Unknown device {device!r}. {did_you_mean(str(device), DEVICES)}")


def select_backend(device: str) -> Backend:
    """`auto` is CuPy when it works. `cuda` never falls back."""
    check_device_name(device)
    if device == "cuda" or (device == "auto" and _has_nvidia_driver()):
        try:
            return _cupy_backend()
        except LayerscopeError as error:
            if device == "cuda":
                raise LayerscopeError(f"device is 'cuda', but {error}") from None
            _say_once(f"The probes run on the CPU: this machine has an NVIDIA driver, but {error}")
    return Backend(np, "cpu", CPU_BLOCK_BYTES, thread_limit())


def _cupy_backend() -> Backend:
    try:
        import cupy
    except ImportError:
        raise LayerscopeError(f"CuPy is missing. {INSTALL_CUPY}") from None
    try:
        available = cupy.cuda.is_available()
    except RuntimeError:  # The driver is missing, or too old for this build.
        available = False
    if not available:
        raise LayerscopeError(
            "CuPy finds no GPU. Install an NVIDIA driver that suits CuPy's CUDA version, "
            "or set the device to 'cpu'."
        )
    # A step holds a few arrays of a block's size, next to the layer itself.
    return Backend(cupy, "cuda", min(_free_gpu_bytes(cupy) // 16, LARGEST_GPU_BLOCK_BYTES))


def _free_gpu_bytes(cupy: Any) -> int:
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


def _has_nvidia_driver() -> bool:
    """Answer without importing CuPy, which is slow and may be missing."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    signs = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1", "C:/Windows/System32/nvcuda.dll")
    return any(Path(sign).exists() for sign in signs)


@cache
def _say_once(message: str) -> None:
    say(message)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "layerscope", lambda: setattr(_worker, "busy", True))
