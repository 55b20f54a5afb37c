"""Choosing the device that torch runs on."""

import torch

from layerscope.errors import LayerscopeError, did_you_mean

DEVICES = ("auto", "cpu", "cuda")


def torch_device(device: str) -> torch.device:
    """`auto` is CUDA when it works. `cuda` never falls back."""
    if device not in DEVICES:
        raise LayerscopeError(f"Unknown device {device!r}. {did_you_mean(device, DEVICES)}")
    if device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if device == "cuda":
        raise LayerscopeError(
            "device is 'cuda', but torch finds no GPU. Install an NVIDIA driver, a CUDA build of "
            "torch and layerscope's `cuda` extra, or set the device to 'auto' or 'cpu'."
        )
    return torch.device("cpu")
