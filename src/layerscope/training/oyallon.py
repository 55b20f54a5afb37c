"""Training one plain network."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from layerscope.datasets.image_set import ImageSet
from layerscope.networks.weights import Blueprint, build_network
from layerscope.splits import stratified_split
from layerscope.training.batches import Batch, Resident
from layerscope.training.loop import (
    DivergedError,
    Progress,
    Task,
    accuracy,
    fit,
    seed_torch,
    uses_bfloat16,
)
from layerscope.training.outcome import Outcome, Report, as_curves
from layerscope.training.pruning import falls_behind
from layerscope.training.recipes import PAPER_DROPOUT, Recipe, fast_recipe, paper_recipe
from layerscope.training.settings import PlainSettings

RECIPES = {"paper": paper_recipe, "fast": fast_recipe}


def blueprint_of(settings: PlainSettings, images: ImageSet) -> Blueprint:
    return {
        "family": "plain",
        "channels": images.train_images.shape[1],
        "classes": len(images.classes),
        "width": settings.width,
        "k": settings.k,
        "nonlinearity": settings.nonlinearity,
        "depth": settings.depth,
        "dropout": PAPER_DROPOUT if settings.recipe == "paper" else 0.0,
        "projection_bias": settings.recipe == "fast",
    }


def prepare(
    settings: PlainSettings, images: ImageSet, device: torch.device
) -> tuple[nn.Module, Task, Recipe]:
    # Every seed holds out the same rows, so that validation scores can be compared.
    kept = len(images.train_labels) - settings.validation_rows
    train, validation = (
        Resident.on(device, images.train_images[rows], images.train_labels[rows])
        for rows in stratified_split(images.train_labels, [kept], seed=0)
    )
    seed_torch(settings.seed, 0)
    network = build_network(blueprint_of(settings, images)).to(device)
    for name, value in zip(("mean", "deviation"), train.channel_statistics(), strict=True):
        network.get_buffer(f"standardise.{name}").copy_(value.view(-1, 1, 1))
    mirrored_first = torch.rand(len(train), device=device) < 0.5

    def batches(epoch: int) -> Iterator[Batch]:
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


def train_plain(
    settings: PlainSettings, images: ImageSet, device: torch.device, work: Path, report: Report
) -> Outcome:
    network, task, recipe = prepare(settings, images, device)
    outcome = Outcome(bfloat16=uses_bfloat16(recipe, device))
    outcome.scores["parameters"] = sum(weight.numel() for weight in network.parameters())

    def on_step(progress: Progress) -> None:
        report(progress.steps / task.steps, outcome.curves)

    try:
        for progress in fit(network, task, recipe, work / "checkpoint.pt", on_step):
            outcome.curves = as_curves(progress.epochs)
            outcome.images_per_second = progress.images / progress.seconds
            if curve := outcome.curves.get("validation_accuracy"):
                outcome.scores["validation_accuracy"] = curve[-1]
                if progress.steps < task.steps and falls_behind(curve, settings.rivals):
                    outcome.status, outcome.reason = "pruned", f"pruned after epoch {len(curve)}"
                    return outcome
    except DivergedError as error:
        return Outcome("failed", str(error), curves=outcome.curves)

    test = Resident.on(device, images.test_images, images.test_labels)
    outcome.scores |= {"test_accuracy": accuracy(network, test.in_order()), "test_rows": len(test)}
    outcome.network, outcome.blueprint = network, blueprint_of(settings, images)
    return outcome
