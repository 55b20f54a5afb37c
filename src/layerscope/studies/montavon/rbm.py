"""Greedy pretraining of a deep belief network (Hinton, Osindero and Teh, 2006)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

BATCH_SIZE = 100
RATE = 0.1
MOMENTUM = 0.5
WEIGHT_DECAY = 2e-4


@dataclass
class RBM:
    """A restricted Boltzmann machine with logistic units."""

    weight: Tensor  # (hidden, visible)
    hidden_bias: Tensor
    visible_bias: Tensor

    def hidden(self, visible: Tensor) -> Tensor:
        return nn.functional.linear(visible, self.weight, self.hidden_bias).sigmoid_()

    def visible(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, self.weight.T, self.visible_bias).sigmoid_()


def new_rbm(data: Tensor, units: int) -> RBM:
    weight = 0.01 * torch.randn(units, data.shape[1], device=data.device)
    return RBM(weight, data.new_zeros(units), data.mean(0).logit(eps=1e-3))


def contrastive_divergence(rbm: RBM, data: Tensor, epochs: int) -> Iterator[float]:
    """Train by CD-1 on values in 0…1, and yield each epoch's mean squared reconstruction error."""
    velocity = torch.zeros_like(rbm.weight)
    for _ in range(epochs):
        error = data.new_zeros(())
        for rows in torch.randperm(len(data), device=data.device).split(BATCH_SIZE):
            visible = data[rows]
            hidden = rbm.hidden(visible)
            dreamed = rbm.visible((torch.rand_like(hidden) < hidden).float())
            dreamed_hidden = rbm.hidden(dreamed)
            velocity.addmm_(
                torch.cat([hidden, -dreamed_hidden]).T,
                torch.cat([visible, dreamed]),
                beta=MOMENTUM,
                alpha=1 / len(rows),
            )
            rbm.weight.mul_(1 - RATE * WEIGHT_DECAY).add_(velocity, alpha=RATE)
            rbm.hidden_bias += RATE * (hidden - dreamed_hidden).mean(0)
            rbm.visible_bias += RATE * (visible - dreamed).mean(0)
            error += (visible - dreamed).square().sum()
        yield error.item() / data.numel()


@torch.no_grad()
def copy_into_tanh_layers(rbms: list[RBM], layers: list[nn.Linear]) -> None:
    """Make each tanh unit give t = 2h − 1 for its RBM's h, by tanh(a/2) = 2·sigmoid(a) − 1."""
    for position, (rbm, layer) in enumerate(zip(rbms, layers, strict=True)):
        weight, bias = rbm.weight, rbm.hidden_bias
        if position > 0:
            # This layer is fed t, where its RBM was fed h = (t + 1) / 2.
            weight, bias = weight / 2, bias + weight.sum(1) / 2
        layer.weight.copy_(weight / 2)
        layer.bias.copy_(bias / 2)
