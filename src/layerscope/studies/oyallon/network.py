"""Oyallon's plain network: 3×3 convolutions of one width, with no pooling and no bias."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn

from layerscope.activations import partial_relu
from layerscope.studies.oyallon.fused import normalise_rectify_drop


def signed_sqrt(x: Tensor, softening: float = 0.0) -> Tensor:
    """`softening` changes only the backward slope, which becomes 1 / (2√(|x| + softening))."""
    if softening and x.requires_grad:
        fixed = x.detach()
        return signed_sqrt(fixed) + (x - fixed) * (0.5 * (fixed.abs() + softening).rsqrt())
    # The 1e-5 keeps the gradient finite at zero.
    return x.sign() * ((x.abs() + 1e-5).sqrt() + 0.1)


class Block(nn.Module):
    """Convolution, batch normalisation without scale or shift, ρ, and dropout."""

    def __init__(
        self, inputs: int, width: int, stride: int, k: int, nonlinearity: str, dropout: float
    ) -> None:
        super().__init__()
        self.k, self.nonlinearity, self.dropout = k, nonlinearity, dropout
        self.softening = 0.0  # It belongs to the recipe, so the network's file does not hold it.
        self.conv = nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width, eps=1e-3, affine=False)
        nn.init.normal_(self.conv.weight, std=math.sqrt(8 / (9 * width)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if self.training and x.is_cpu and self.nonlinearity == "relu":
            return normalise_rectify_drop(x, self.norm, self.k, self.dropout)
        return self.after_convolution(x)

    def after_convolution(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        x = (
            partial_relu(x, self.k)
            if self.nonlinearity == "relu"
            else signed_sqrt(x, self.softening)
        )
        return nn.functional.dropout(x, self.dropout, self.training)


class Standardise(nn.Module):
    """The paper's whitening. The statistics travel with the weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("deviation", torch.ones(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)


def plain_network(
    channels: int,
    classes: int,
    width: int,
    k: int,
    nonlinearity: str = "relu",
    depth: int = 13,
    dropout: float = 0.0,
    projection_bias: bool = False,
) -> nn.Sequential:
    """One ReLU block, then three equal groups; the second and third open with stride 2."""
    group = (depth - 1) // 3
    modules: OrderedDict[str, nn.Module] = OrderedDict(
        standardise=Standardise(channels), layer01=Block(channels, width, 1, width, "relu", 0.0)
    )
    for index in range(depth - 1):
        stride = 2 if index in (group, 2 * group) else 1
        modules[f"layer{index + 2:02}"] = Block(
            width, width, stride, k, nonlinearity, dropout if index % 2 else 0.0
        )
    modules["average"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    modules["projection"] = nn.Linear(width, classes, bias=projection_bias)
    return nn.Sequential(modules)
