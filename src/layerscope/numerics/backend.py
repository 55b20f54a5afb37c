"""Where arrays live, how large a block of work is, and how blocks are spread over the machine."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from layerscope.console import say
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.memory import TooLargeError, host_memory

Array: TypeAlias = Any  # A NumPy or a CuPy array.
Item = TypeVar("Item")
Result = TypeVar("Result")

DEVICES = ("auto", "cpu", "cuda")
CPU_BLOCK_BYTES = 2**20  # A core's level-2 cache.
LARGEST_GPU_BLOCK_BYTES = 2**31
INSTALL_CUPY = "Install layerscope's `cuda` extra, or for CUDA 12 see docs/install.md."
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
        """Move an array here. One that is on this card already gets there without a copy."""
        if not self.on_gpu:
            return self.to_host(array)
        return self.xp.asarray(self.xp.from_dlpack(array) if is_on_gpu(array) else array)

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
        return _free_gpu_bytes(self.xp) if self.on_gpu else host_memory().total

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
    # DLPack has no name for some of torch's devices.
    if not getattr(array, "is_cuda", True):
        return False
    return array.__dlpack_device__()[0] == _DLPACK_CUDA


def thread_limit() -> int:
    """The cores that this process may use, by its affinity, its container and OMP_NUM_THREADS."""
    import joblib  # It is slow to import, and many callers of this module never count cores.

    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    cores = joblib.cpu_count()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores


def card_named(device: str) -> int | None:
    """Check a device's name, and return the 1 of `cuda:1`."""
    if numbered := re.fullmatch("cuda:([0-9]+)", str(device)):
        return int(numbered[1])
    if device not in DEVICES:
        raise LayerscopeError(f"Unknown device {device!r}. {did_you_mean(str(device), DEVICES)}")
    return None


def select_backend(device: str) -> Backend:
    """`auto` is CuPy once a kernel has run on it. `cuda` never falls back.

    It computes on the current card, which `on_device` sets.
    """
    return _backend_on(device, card_named(device))


def on_device(device: str, arrays: Iterable[Any], work: Callable[[str], Result]) -> Result:
    """Call `work` with the name of a device, on the card that is named or that holds the arrays.

    With `auto`, work that is too large for the GPU is done again on the CPU.
    """
    if (card := card_named(device)) is None:
        card = next((int(a.__dlpack_device__()[1]) for a in arrays if is_on_gpu(a)), None)
    backend = _backend_on(device, card)
    if not backend.on_gpu:
        return work("cpu")
    with backend.xp.cuda.Device(card):
        try:
            return work("cuda")
        except LayerscopeError as error:
            too_large = isinstance(error, TooLargeError) or isinstance(error.__cause__, MemoryError)
            if device != "auto" or not too_large:
                raise
        # Only now has the error let go of the arrays that its frames held.
        backend.release_memory()
    _say_once("The probes run on the CPU, since a layer does not fit the GPU's free memory.")
    return work("cpu")


def fall_back(device: str, what_runs: str, fault: LayerscopeError) -> None:
    """Say that `auto` leaves a GPU unused, or raise if one was asked for."""
    if device != "auto":
        raise LayerscopeError(f"device is {device!r}, but {fault}") from fault
    _say_once(f"{what_runs} on the CPU: this machine has a GPU driver, but {fault}")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _backend_on(device: str, card: int | None) -> Backend:
    if device != "cpu" and (device != "auto" or has_nvidia_driver()):
        try:
            return _cupy_backend(card)
        except LayerscopeError as error:
            fall_back(device, "The probes run", error)
    return Backend(np, "cpu", CPU_BLOCK_BYTES, thread_limit())


def _cupy_backend(card: int | None) -> Backend:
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
            "CuPy finds no GPU. Install the build that suits your driver (docs/install.md), "
            "or set the device to 'cpu'."
        )
    if os.environ.get("CUPY_TF32", "0") != "0":
        raise LayerscopeError("CUPY_TF32 is set, which would make neighbours inexact. Unset it.")
    try:
        with cupy.cuda.Device(card):
            free = _free_gpu_bytes(cupy)
            # These need NVRTC, cuBLAS and cuSOLVER, which CuPy loads only when they are first used.
            square = cupy.eye(2) + 1
            float(cupy.linalg.eigh(square @ square)[0][0])
    except Exception as error:
        raise LayerscopeError(
            f"CuPy fails on the GPU ({first_line(error)}). See docs/install.md, "
            "or set the device to 'cpu'."
        ) from error
    # A step holds a few arrays of a block's size, next to the layer itself.
    return Backend(cupy, "cuda", min(free // 16, LARGEST_GPU_BLOCK_BYTES))


def _free_gpu_bytes(cupy: Any) -> int:
    """torch first hands back its spare memory, which CuPy cannot use."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


def has_nvidia_driver() -> bool:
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
