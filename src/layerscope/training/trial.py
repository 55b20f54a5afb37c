"""Training one network to its end, or until it diverges or is pruned, and scoring it."""

from torch import nn

from layerscope.datasets.image_set import ImageSet
from layerscope.training.batches import OnDevice
from layerscope.training.loop import DivergedError, Progress, Task, accuracy, fit, uses_bfloat16
from layerscope.training.optimisers import Recipe
from layerscope.training.outcome import Outcome, Workplace, as_curves
from layerscope.training.pruning import falls_behind
from layerscope.training.weights import Blueprint


def train_network(
    network: nn.Module,
    blueprint: Blueprint,
    task: Task,
    recipe: Recipe,
    images: ImageSet,
    place: Workplace,
) -> Outcome:
    outcome = Outcome(bfloat16=uses_bfloat16(recipe, place.device))
    outcome.scores["parameters"] = sum(weight.numel() for weight in network.parameters())

    def on_step(progress: Progress) -> None:
        place.on_progress(progress.steps / task.steps, outcome.curves)

    try:
        for progress in fit(network, task, recipe, place.folder / "checkpoint.pt", on_step):
            outcome.curves = as_curves(progress.epochs)
            outcome.images_per_second = progress.images / progress.seconds
            if curve := outcome.curves.get("validation_accuracy"):
                outcome.scores["validation_accuracy"] = curve[-1]
                if progress.steps < task.steps and falls_behind(curve, place.rivals):
                    outcome.status, outcome.reason = "pruned", f"pruned after epoch {len(curve)}"
                    return outcome
    except DivergedError as error:
        return Outcome("failed", str(error), curves=outcome.curves)

    test = OnDevice.on(place.device, images.test_images, images.test_labels)
    outcome.scores |= {"test_accuracy": accuracy(network, test.in_order()), "test_rows": len(test)}
    outcome.network, outcome.blueprint = network, blueprint
    return outcome
