"""Faster ways to run a model that leave it unchanged. The trial pass checks their values."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from layerscope.capture.batches import map_leaves

# A smaller product gains less than it costs to redirect it.
LEAST_WEIGHTS = 2**16


class Shortcuts:
    def __init__(self, model: nn.Module, device: torch.device) -> None:
        has_products = any(_is_large(weight) for weight in model.parameters())
        self._redirects = has_products and device.type == "cpu" and _mkl_is_slow()

    def run(self, caller: Callable[[Any], Any], inputs: Any) -> None:
        with _OneDnnProducts() if self._redirects else nullcontext():
            caller(map_leaves(inputs, _channels_last))


def _channels_last(leaf: Any) -> Any:
    """Convolutions follow their input's order in memory, so the weights can stay as they are."""
    if not (isinstance(leaf, torch.Tensor) and leaf.ndim == 4 and leaf.is_floating_point()):
        return leaf
    # Unlike `contiguous`, this also changes the strides of a single channel.
    return torch.empty_like(leaf, memory_format=torch.channels_last).copy_(leaf)


@cache
def _mkl_is_slow() -> bool:
    """torch multiplies with MKL, which leaves AVX-512 unused on AMD's processors."""
    with suppress(OSError):
        is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
        return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return False


def _is_large(weight: Any) -> bool:
    is_plain = type(weight) is nn.Parameter and weight.dtype == torch.float32
    return is_plain and weight.ndim == 2 and weight.numel() >= LEAST_WEIGHTS


class _OneDnnProducts(TorchFunctionMode):
    """Sends linear layers to the oneDNN kernel that torch.compile uses for them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if len(args) == 3 and not kwargs:
            if func is functional.linear and _is_large(args[1]) and args[0].ndim > 1:
                return _product(*args)
            # GPT-2's layers keep their weights transposed.
            if func is torch.addmm and _is_large(args[2]) and args[0].ndim == 1:
                return _product(args[1], args[2].T, args[0])
        return func(*args, **(kwargs or {}))


def _product(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if rows.dtype != torch.float32 or not rows.numel():
        return functional.linear(rows, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
