"""Training one network to its end, or until it diverges or is pruned, and scoring it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from torch import nn

from layerscope.datasets.image_set import ImageSet
from layerscope.training.batches import OnDevice
from layerscope.training.goals import accuracy
from layerscope.training.loop import DivergedError, Progress, Task, fit, uses_bfloat16
from layerscope.training.optimisers import Recipe
from layerscope.training.outcome import Outcome, Workplace, as_curves
from layerscope.training.pruning import falls_behind
from layerscope.training.weights import Blueprint

CHECKPOINT = "checkpoint.pt"
# It takes a function to call after each step, and yields after each epoch.
Loop = Callable[[Callable[[Progress], None]], Iterator[Progress]]


def train_network(
    network: nn.Module,
    blueprint: Blueprint,
    task: Task,
    recipe: Recipe,
    images: ImageSet,
    place: Workplace,
) -> Outcome:
    loop = partial(fit, network, task, recipe, place.folder / CHECKPOINT)
    outcome = follow(loop, network, blueprint, task, place)
    if outcome.status == "complete":
        test = OnDevice.on(place.device, images.test_images, images.test_labels)
        outcome.scores["test_accuracy"] = accuracy(network, test.in_order())
        outcome.scores["test_rows"] = len(test)
    return replace(outcome, bfloat16=uses_bfloat16(recipe, place.device))


def follow(
    loop: Loop, network: nn.Module, blueprint: Blueprint, task: Task, place: Workplace
) -> Outcome:
    """Run a loop, report its progress, and stop it if it falls behind its rivals."""
    outcome = Outcome(network=network, blueprint=blueprint)
    outcome.scores["parameters"] = sum(weight.numel() for weight in network.parameters())

    def on_step(progress: Progress) -> None:
        place.on_progress(min(1, progress.steps / task.steps), outcome.curves)

    place.on_epoch(outcome)
    try:
        for progress in loop(on_step):
            outcome.curves = as_curves(progress.epochs)
            outcome.images_per_second = progress.images / progress.seconds
            place.on_epoch(outcome)
            if curve := outcome.curves.get(task.objective):
                outcome.scores[task.objective] = curve[-1]
                gains = [task.sign * value for value in curve]
                if progress.steps < task.steps and falls_behind(gains, place.rivals):
                    reason = f"pruned after epoch {len(curve)}"
                    return replace(outcome, status="pruned", reason=reason, network=None)
    except DivergedError as error:
        return Outcome("failed", str(error), curves=outcome.curves)
    return outcome
