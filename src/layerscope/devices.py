"""Choosing and preparing the device that torch runs on."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from layerscope.errors import LayerscopeError
from layerscope.memory import host_memory
from layerscope.numerics.backend import card_named, fall_back, first_line, has_nvidia_driver

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
CPU = torch.device("cpu")


def torch_device(device: str) -> torch.device:
    """`auto` is CUDA once a kernel has run on it. `cuda` never falls back."""
    card = card_named(device)
    if device == "cpu" or (
        device == "auto" and not (has_nvidia_driver() or torch.cuda.is_available())
    ):
        return CPU
    try:
        return _working_gpu(card)
    except LayerscopeError as error:
        fall_back(device, "Networks run", error)
        return CPU


def _working_gpu(card: int | None) -> torch.device:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
    advice = (
        f"It is built for {build}. Install the build that suits your card and driver "
        "(docs/install.md), or set the device to 'cpu'."
    )
    if not torch.cuda.is_available():
        raise LayerscopeError(f"torch finds no GPU. {advice}")
    count = torch.cuda.device_count()
    if card is not None and card >= count:
        raise LayerscopeError(f"torch finds {count} GPU(s), which are numbered from 0.")
    try:
        if card is None:
            card = torch.cuda.current_device()
        _try_kernels(gpu := torch.device("cuda", card))
    except RuntimeError as error:
        cure = "" if is_out_of_memory(error) else f" {advice}"
        raise LayerscopeError(f"torch fails on the GPU ({first_line(error)}).{cure}") from error
    return gpu


def _try_kernels(gpu: torch.device) -> None:
    """A card can be listed, and yet be too old for this build or be taken by another process."""
    ones = torch.ones(1, 1, 8, 8, device=gpu)
    nn.functional.conv2d(ones @ ones, ones).item()


def on_card_of(model: nn.Module, device: str) -> AbstractContextManager[object]:
    """Make current the card that `device` names, or else the one that holds the model."""
    held = (weight.device for weight in model.parameters() if weight.is_cuda)
    gpu = next(held, None) if device in ("auto", "cuda") else None
    gpu = gpu or torch_device(device)
    return torch.cuda.device(gpu) if gpu.type == "cuda" else nullcontext()


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return host_memory().available
    # The driver counts what torch has cached as taken.
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def is_out_of_memory(error: BaseException | None) -> bool:
    """Only torch's GPU allocator has a class for it. CUDA's libraries and the CPU have words."""
    if error is None:
        return False
    signs = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED", "DefaultCPUAllocator")
    return (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or (isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs))
        or is_out_of_memory(error.__cause__)
    )


def tune_for_training() -> None:
    """Call it only in a process of our own. cuDNN then times its algorithms and keeps the best."""
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Call it only in a process of our own.

    Otherwise every activation is returned to the system and faulted in again at the next step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
