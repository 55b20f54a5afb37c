"""Training one of Montavon's networks: not at all, on the alternate task, or on the target."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import nn
from torch.optim import SGD

from layerscope.capture.batches import as_inputs
from layerscope.datasets.image_set import ImageSet
from layerscope.studies.montavon.alternate import TRANSFORMS, original_or_transformed
from layerscope.studies.montavon.network import montavon_network, weighted_layers
from layerscope.studies.montavon.partition import partition
from layerscope.studies.montavon.rbm import contrastive_divergence, copy_into_tanh_layers, new_rbm
from layerscope.studies.montavon.study import MontavonSettings
from layerscope.training.batches import Examples, OnDevice
from layerscope.training.goals import accuracy
from layerscope.training.loop import DivergedError, Progress, Task, fit, seed_torch, uses_bfloat16
from layerscope.training.optimisers import Recipe, linear_decay
from layerscope.training.outcome import Curves, Outcome, Workplace, as_curves
from layerscope.training.weights import build_network

RECEPTIVE_FIELDS = 9


def montavon_recipe(network: nn.Module, rate: float, decay: float) -> Recipe:
    optimiser = SGD(network.parameters(), rate, momentum=0.9, weight_decay=decay, fused=True)
    return Recipe([optimiser], linear_decay)


def train_montavon(settings: MontavonSettings, images: ImageSet, place: Workplace) -> Outcome:
    device = place.device
    train, select = (
        OnDevice.on(device, images.train_images[rows], images.train_labels[rows])
        for rows in partition(images.train_labels, settings.seed)[:2]
    )
    alternate = settings.training == "alternate"
    shape = list(images.train_images.shape[1:])
    outputs = 2 if alternate else len(images.classes)
    blueprint = {"family": "montavon", "kind": settings.network, "shape": shape, "outputs": outputs}
    seed_torch(settings.seed, 0)
    network = build_network(montavon_network, blueprint).to(device)
    outcome = Outcome(network=network, blueprint=blueprint)
    if settings.network == "pmlp":
        outcome.curves = _pretrain(network, train, settings)
    if settings.training != "none":
        outcome = _best_of(outcome, _task(settings, train, select), settings, place)
    if outcome.network is not None:
        test = OnDevice.on(device, images.test_images, images.test_labels)
        outcome.scores |= {
            "test_accuracy": accuracy(outcome.network, _examples(test, alternate)),
            "test_rows": len(test) * (2 if alternate else 1),
        }
        outcome.arrays["receptive_fields"] = receptive_fields(outcome.network, shape)
    return outcome


def receptive_fields(network: nn.Module, shape: list[int]) -> np.ndarray:
    """Return the leading principal components of the first layer's weights, as grey images."""
    weight = weighted_layers(network)[0].weight.detach().cpu().double()
    rows = weight.flatten(1)
    components = torch.linalg.svd(rows - rows.mean(0), full_matrices=False).Vh[:RECEPTIVE_FIELDS]
    field = list(weight.shape[1:]) if weight.ndim == 4 else shape
    return components.reshape(-1, *field).mean(1).float().numpy()


def _examples(data: OnDevice, alternate: bool) -> Iterator[Examples]:
    for inputs, labels in data.in_order(11 * len(TRANSFORMS)):
        which = torch.arange(len(labels), device=labels.device) % len(TRANSFORMS)
        yield original_or_transformed(inputs, which) if alternate else (inputs, labels)


def _task(settings: MontavonSettings, train: OnDevice, select: OnDevice) -> Task:
    alternate = settings.training == "alternate"
    # An epoch has as many examples in both tasks; the alternate one makes two of each image.
    size = min(settings.batch_size, len(train))

    def batches(_: int) -> Iterator[Examples]:
        for rows in train.shuffled_rows(size):
            if alternate:
                inputs, labels = train.take(rows[: (size + 1) // 2])
                yield original_or_transformed(inputs, torch.randint_like(labels, len(TRANSFORMS)))
            else:
                yield train.take(rows)

    steps = len(train) // size
    return Task(
        settings.epochs * steps, steps, batches, lambda: _examples(select, alternate), settings.seed
    )


def _pretrain(network: nn.Module, train: OnDevice, settings: MontavonSettings) -> Curves:
    # Its own seed gives the three trainings one deep belief network, whatever their heads drew.
    seed_torch(settings.seed, 0, 1)
    layers = cast(list[nn.Linear], weighted_layers(network)[:3])
    data = as_inputs(train.images).flatten(1)
    rbms, curves = [], {}
    for number, layer in enumerate(layers, 1):
        rbms.append(rbm := new_rbm(data, layer.out_features))
        errors = contrastive_divergence(rbm, data, settings.pretraining_epochs)
        curves[f"rbm{number}_reconstruction_error"] = list(errors)
        data = rbm.hidden(data)
    copy_into_tanh_layers(rbms, layers)
    return curves


def _best_of(start: Outcome, task: Task, settings: MontavonSettings, place: Workplace) -> Outcome:
    """Train from `start` with each candidate, and keep the best network on the selection split."""
    curves = dict(start.curves)
    candidates: list[tuple[Outcome, Curves]] = []
    for index, (rate, decay) in enumerate(settings.candidates):
        network = cast(nn.Sequential, deepcopy(start.network))
        recipe = montavon_recipe(network, rate, decay)

        def on_step(progress: Progress, index: int = index) -> None:
            place.on_progress(
                (index + progress.steps / task.steps) / len(settings.candidates), curves
            )

        try:
            for progress in fit(network[:-1], task, recipe, place.folder / f"{index}.pt", on_step):
                own = as_curves(progress.epochs)
                curves.update({f"rate_{index + 1}/{name}": own[name] for name in own})
        except DivergedError:
            continue
        candidate = replace(
            start,
            network=network,
            scores={
                "validation_accuracy": own["validation_accuracy"][-1],
                "chosen_rate": rate,
                "chosen_weight_decay": decay,
            },
            images_per_second=progress.images / progress.seconds,
            bfloat16=uses_bfloat16(recipe, next(network.parameters()).device),
        )
        candidates.append((candidate, own))
    if not candidates:
        return Outcome("failed", "diverged at every learning rate", curves=curves)
    best, own = max(candidates, key=lambda candidate: candidate[0].scores["validation_accuracy"])
    return replace(best, curves=curves | own)
