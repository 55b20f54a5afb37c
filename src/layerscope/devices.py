"""Choosing and preparing the device that torch runs on."""

import ctypes
import platform

import torch

from layerscope.errors import LayerscopeError
from layerscope.numerics.backend import check_device_name

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def torch_device(device: str) -> torch.device:
    """`auto` is CUDA when it works. `cuda` never falls back."""
    check_device_name(device)
    if device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if device == "cuda":
        raise LayerscopeError(
            "device is 'cuda', but torch finds no GPU. Install an NVIDIA driver, a CUDA build of "
            "torch and layerscope's `cuda` extra, or set the device to 'auto' or 'cpu'."
        )
    return torch.device("cpu")


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Call it only in a process of our own.

    Otherwise every activation is returned to the system and faulted in again at the next step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
