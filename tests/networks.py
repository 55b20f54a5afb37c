"""Networks and training loops as users write them."""

import random

import numpy as np
import torch
from torch import nn


def small(classes, channels, hidden=8, dropout=0.1):
    return nn.Sequential(
        nn.Conv2d(channels, hidden, 3),
        nn.BatchNorm2d(hidden),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(hidden, classes),
    )


def linear(classes, input_shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(input_shape)), classes))


class Awkward(nn.Module):
    """It has all that breaks a careless trainer, and draws from every global generator."""

    def __init__(self, classes):
        super().__init__()
        self.conv, self.head = nn.Conv2d(1, 8, 3), nn.LazyLinear(classes)
        self.tied, self.frozen = nn.Conv2d(1, 8, 3), nn.Linear(2, 2).requires_grad_(False)
        self.tied.weight = self.conv.weight
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    def forward(self, x):
        if self.training:
            x = x + 0.01 * (random.random() + np.random.rand())  # noqa: NPY002
        hidden = self.conv(x).relu()
        hidden.detach().numpy()  # NumPy has no bfloat16.
        return {"logits": self.head(hidden.view(len(x), -1))}


def sgd(network, batches, epochs, learning_rate, momentum=0.9):
    optimiser = torch.optim.SGD(network.parameters(), learning_rate, momentum)
    for _ in range(epochs):
        for inputs, labels in batches:
            loss = nn.functional.cross_entropy(network(inputs), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        yield {"loss": loss, "validation_accuracy": 100, "is_training": network.training}


def endless(network, batches, values=({"error": 1.0},)):
    while True:
        yield from values


def needy(width, **more):
    return nn.Linear(width, 1)


def autoencoder(input_shape):
    size = int(np.prod(input_shape))
    return nn.Sequential(nn.Flatten(), nn.Linear(size, 4), nn.Linear(4, size))


def reconstruct(network, batches):
    optimiser = torch.optim.Adam(network.parameters())
    while True:
        for inputs, _ in batches:
            optimiser.zero_grad()
            (error := (network(inputs) - inputs.flatten(1)).square().mean()).backward()
            optimiser.step()
        yield {"error": error}
