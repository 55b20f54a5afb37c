"""Training and feature extraction on a device against the CPU, from the same weights and data."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerscope.benchmarks.training import small_resnet
from layerscope.capture.models import extract, probe
from layerscope.devices import CPU, torch_device, tune_for_training
from layerscope.studies.oyallon.network import plain_network
from layerscope.studies.oyallon.recipe import RECIPES
from layerscope.training.loop import STEPS_THAT_REPAY_COMPILING, Task, fit, uses_bfloat16

# A recipe, whether it may use bfloat16, and whether it is compiled.
TRAININGS = (("paper", False, False), ("fast", True, False), ("paper", True, True))
# CUDA graphs are recorded in the first steps, and replayed in the later ones.
STEPS, RATE = 5, 0.01
# Rounding flips ReLUs, so updates differ far more than losses. A lost update differs by 1.
LOSS_TOLERANCE, UPDATE_TOLERANCE = 0.02, 0.6
# Products in TF32 would differ by about ten times this.
FEATURE_TOLERANCE = 5e-5


def training_parity(device: str, width: int = 32, rows: int = 128) -> list[dict[str, Any]]:
    """Take a few steps of the real loop there, and the same in float32 on the CPU."""
    tune_for_training()
    target, records = torch_device(device), []
    torch.manual_seed(0)
    network = plain_network(3, 10, width, width // 2, depth=7)
    batches = [_learnable_images(rows) for _ in range(STEPS)]
    for recipe, mixed, compiles in TRAININGS:
        losses, update, how = _trained(network, batches, target, recipe, mixed, compiles)
        cpu_losses, cpu_update, _ = _trained(network, batches, CPU, recipe, False, False)
        of_loss, of_update = _relative(losses, cpu_losses), max(map(_relative, update, cpu_update))
        record = {"recipe": recipe, **how, "loss": of_loss, "update": of_update}
        records.append(
            record | {"agrees": of_loss <= LOSS_TOLERANCE and of_update <= UPDATE_TOLERANCE}
        )
        if compiles and target.type == "cuda" and not how["compiled"]:
            records.append({"fault": "torch.compile failed on this host", "agrees": False})
    return records


def _learnable_images(rows: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(10, (rows,))
    colours = torch.stack([labels % 2, labels % 3 / 2, labels / 9], 1)
    return (torch.rand(rows, 3, 16, 16) + colours[..., None, None]) / 2, labels


def _trained(
    start: nn.Module,
    batches: list[tuple[Tensor, Tensor]],
    device: torch.device,
    name: str,
    mixed: bool,
    compiles: bool,
) -> tuple[list[float], list[Tensor], dict[str, bool]]:
    """Return each step's loss, the change of each layer's weights, and how it really ran."""
    network = deepcopy(start).to(device)
    recipe = replace(RECIPES[name](network, RATE), mixed_precision=mixed, compiles=compiles)
    moved = [(x.to(device, memory_format=torch.channels_last), y.to(device)) for x, y in batches]
    # Each epoch is one step, of a budget that is long enough to be compiled.
    task = Task(STEPS_THAT_REPAY_COMPILING, 1, lambda epoch: [moved[epoch]], None, 0)
    with TemporaryDirectory() as work:
        *_, progress = islice(fit(network, task, recipe, Path(work, "checkpoint.pt")), STEPS)
    pairs = zip(network.parameters(), start.parameters(), strict=True)
    update = [(after.cpu() - before).detach() for after, before in pairs]
    how = {"bfloat16": uses_bfloat16(recipe, device), "compiled": progress.compiled}
    return [epoch["train_loss"] for epoch in progress.epochs], update, how


def _small_transformer() -> nn.Module:
    layers = [nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Flatten(2), nn.Linear(256, 64), *layers)


def extraction_parity(devices: list[str], rows: int = 256) -> list[dict[str, Any]]:
    """Compare the features, and a profile whose features reach the probes without a copy."""
    torch.manual_seed(0)
    data, records = _learnable_images(rows), []
    builders: dict[str, Callable[[], nn.Module]] = {
        "resnet": lambda: small_resnet(10),
        "transformer": _small_transformer,
    }
    options: dict[str, Any] = {
        "probes": "contraction",
        "maps": False,
        "baseline": True,
        "verbose": False,
    }
    for name, build in builders.items():
        model = build()
        expected, _ = extract(model, data, device="cpu", verbose=False)
        here = probe(model, data, data, device="cpu", **options)
        for device in devices:
            found, _ = extract(model, data, device=device, verbose=False)
            there = probe(model, data, data, device=device, **options)
            of_features = max(_relative(found[layer], expected[layer]) for layer in expected)
            of_profile = max(
                _relative(*(np.nan_to_num(each.table["value"]) for each in pair if each))
                for pair in ((there, here), (there.untrained, here.untrained))
            )
            record = {"model": name, "device": device, "features": of_features}
            agrees = of_features <= FEATURE_TOLERANCE and of_profile <= 20 * FEATURE_TOLERANCE
            records.append(record | {"profile": of_profile, "agrees": agrees})
    return records


def _relative(got: Any, expected: Any) -> float:
    got, expected = np.asarray(got), np.asarray(expected)
    ratio = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    return float(np.nan_to_num(ratio, nan=np.inf))
