"""Oyallon's non-linearity, which rectifies only k of a layer's K channels."""

import torch
from torch import Tensor, nn

from layerscope.degrees import rectified_channels
from layerscope.errors import LayerscopeError


def partial_relu(x: Tensor, k: int, dim: int = 1) -> Tensor:
    """ReLU on the first k channels, the identity on the rest."""
    if k == x.shape[dim]:
        return x.relu()
    shape = [1] * x.ndim
    shape[dim] = -1
    rectified = torch.arange(x.shape[dim], device=x.device).view(shape) < k
    return x.clamp(min=torch.where(rectified, 0, -torch.inf).to(x.dtype))


class PartialReLU(nn.Module):
    """ReLU on the first ⌊degree × K⌋ of K channels, and the identity on the rest.

    degree: the paper's k/K, from 0 (linear) to 1 (an ordinary ReLU).
    dim: the axis of the channels. Use -1 for a transformer's (batch, tokens, channels).

    >>> nn.Sequential(nn.Conv2d(3, 32, 3), layerscope.PartialReLU(0.25))
    """

    def __init__(self, degree: float, dim: int = 1) -> None:
        super().__init__()
        if not 0 <= degree <= 1:
            raise LayerscopeError(f"degree must be from 0 to 1, not {degree!r}.")
        self.degree, self.dim = float(degree), dim

    def forward(self, x: Tensor) -> Tensor:
        return partial_relu(x, rectified_channels(x.shape[self.dim], self.degree), self.dim)

    def extra_repr(self) -> str:
        return f"degree={self.degree:g}, dim={self.dim}"
