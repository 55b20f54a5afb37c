"""The two recipes of the plain network."""

import inspect
from collections.abc import Iterator

import torch
from torch import nn
from torch.optim import SGD

from layerscope.datasets.image_set import ImageSet
from layerscope.splits import stratified_split
from layerscope.studies.oyallon.network import Block, plain_network
from layerscope.studies.oyallon.study import PlainSettings
from layerscope.training.batches import Examples, OnDevice
from layerscope.training.loop import Task, seed_torch
from layerscope.training.optimisers import Muon, Recipe, linear_decay
from layerscope.training.outcome import Outcome, Workplace
from layerscope.training.trial import train_network
from layerscope.training.weights import Blueprint, build_network

PAPER_DROPOUT = 0.4
PAPER_HALVINGS = 12  # 120,000 steps, and the rate halves every 10,000


def paper_recipe(network: nn.Module, rate: float) -> Recipe:
    optimiser = SGD(network.parameters(), rate, momentum=0.9, weight_decay=2e-4, fused=True)
    return Recipe([optimiser], lambda done: 0.5 ** int(done * PAPER_HALVINGS + 1e-9))


def fast_recipe(network: nn.Module, rate: float) -> Recipe:
    filters = [weight for weight in network.parameters() if weight.ndim == 4]
    projection = [weight for weight in network.parameters() if weight.ndim < 4]
    # The curvature of the projection's loss grows with the number of features that it sums.
    projection_rate = 0.2 * min(1, 32 / len(filters[0]))
    return Recipe(
        [Muon(filters, rate), SGD(projection, projection_rate, momentum=0.9, nesterov=True)],
        linear_decay,
        label_smoothing=0.1,
        bfloat16_on_cpu=True,
    )


RECIPES = {"paper": paper_recipe, "fast": fast_recipe}


def blueprint_of(settings: PlainSettings, images: ImageSet) -> Blueprint:
    """Each argument of the network that is also a setting takes that setting's value."""
    arguments = inspect.signature(plain_network).parameters
    return {
        "family": "plain",
        "channels": images.train_images.shape[1],
        "classes": len(images.classes),
        **{name: getattr(settings, name) for name in arguments if hasattr(settings, name)},
        "dropout": PAPER_DROPOUT if settings.recipe == "paper" else 0.0,
        "projection_bias": settings.recipe == "fast",
    }


def prepare(
    settings: PlainSettings, images: ImageSet, device: torch.device
) -> tuple[nn.Module, Task, Recipe]:
    """The settings are those that `on` has filled in."""
    assert settings.steps
    assert settings.learning_rate
    # Every seed holds out the same rows, so that validation scores can be compared.
    kept = len(images.train_labels) - settings.validation_rows(len(images.train_labels))
    train, validation = (
        OnDevice.on(device, images.train_images[rows], images.train_labels[rows])
        for rows in stratified_split(images.train_labels, [kept], seed=0)
    )
    seed_torch(settings.seed, 0)
    network = build_network(plain_network, blueprint_of(settings, images)).to(device)
    for block in network:
        if isinstance(block, Block):
            block.softening = settings.softening
    for name, value in zip(("mean", "deviation"), train.channel_statistics(), strict=True):
        network.get_buffer(f"standardise.{name}").copy_(value.view(-1, 1, 1))
    mirrored_first = torch.rand(len(train), device=device) < 0.5

    def batches(epoch: int) -> Iterator[Examples]:
        if settings.recipe == "fast":
            # Alternating flips show both versions of each image in every two epochs.
            mirrored = mirrored_first ^ bool(epoch % 2)
        else:
            mirrored = torch.rand(len(train), device=device) < 0.5
        for rows in train.shuffled_rows(settings.batch_size):
            yield train.take_shifted(rows, mirrored[rows] & images.flips)

    task = Task(
        settings.steps,
        len(train) // settings.batch_size,
        batches,
        validation.in_order if len(validation) else None,
        settings.seed,
    )
    return network, task, RECIPES[settings.recipe](network, settings.learning_rate)


def train_plain(settings: PlainSettings, images: ImageSet, place: Workplace) -> Outcome:
    network, task, recipe = prepare(settings, images, place.device)
    return train_network(network, blueprint_of(settings, images), task, recipe, images, place)
