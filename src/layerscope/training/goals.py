"""What a network learns for each kind of target: its loss, and the score that it is judged by."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerscope.capture.calling import call_model
from layerscope.errors import ModelError
from layerscope.probes.scores import SCORES
from layerscope.probes.targets import IGNORED
from layerscope.training.batches import Examples


def outputs_of(network: Any, inputs: Any) -> Tensor:
    """Return the logits or values, also where they come in a dict or with auxiliary ones."""
    given = network(inputs) if isinstance(inputs, Tensor) else call_model(network, inputs)
    outputs = given.get("logits") if isinstance(given, Mapping) else given
    outputs = outputs[0] if isinstance(outputs, tuple | list) else outputs
    if not isinstance(outputs, Tensor):
        raise ModelError(f"The network should return a tensor, and gives {type(given).__name__}.")
    return outputs


@torch.no_grad()
def accuracy(network: nn.Module, batches: Iterable[Examples]) -> float:
    network.eval()
    correct = torch.cat([network(inputs).argmax(1) == labels for inputs, labels in batches])
    return int(correct.sum()) / len(correct)


class Goal:
    """The papers' goal: one class for each row, scored by accuracy alone."""

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        return functional.cross_entropy(outputs.float(), labels, label_smoothing=smoothing)

    def scores(self, network: nn.Module, batches: Iterable[Examples]) -> dict[str, float]:
        return {"accuracy": accuracy(network, batches)}


@dataclass
class AnyGoal(Goal):
    """`score` is accuracy for the classes of rows or tokens, auroc for 0/1 columns, or r2."""

    score: str
    columns: int
    # Errors are measured in standard deviations, so that no column's unit decides its weight.
    spread: Tensor | float = 1.0

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        outputs, labels = self._by_row(outputs, labels)
        if self.score == "r2":
            return ((outputs - labels) / self.spread).square().mean()
        if self.score == "auroc":
            return functional.binary_cross_entropy_with_logits(outputs, labels)
        # The mean would be NaN in a batch whose labels are all ignored.
        total = functional.cross_entropy(outputs, labels, reduction="sum")
        return total / (labels != IGNORED).sum().clamp(min=1)

    @torch.no_grad()
    def scores(self, network: nn.Module, batches: Iterable[Examples]) -> dict[str, float]:
        network.eval()
        answers, truths, total = [], [], 0.0
        for inputs, given in batches:
            outputs, labels = self._by_row(outputs_of(network, inputs), given)
            if self.score == "accuracy":
                outputs, labels = outputs[labels != IGNORED], labels[labels != IGNORED]
            total += self.loss(outputs, labels).item() * len(labels)
            answers.append((outputs.argmax(1) if self.score == "accuracy" else outputs).cpu())
            truths.append(labels.cpu())
        truth, answer = torch.cat(truths), torch.cat(answers)
        if truth.is_floating_point():
            truth, answer = truth.double(), answer.double()
        score = SCORES[self.score](truth.numpy(), answer.numpy()) if len(truth) else None
        return {self.score: float(score.value), "loss": total / len(truth)} if score else {}

    def _by_row(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        rows = labels.shape if self.score == "accuracy" else labels.shape[:1]
        if outputs.shape != (*rows, self.columns) and (self.columns, outputs.shape) != (1, rows):
            raise ModelError(
                f"The network gives shape {tuple(outputs.shape)}, and the labels need "
                f"{(*rows, self.columns)}. Its function can take the argument `classes`."
            )
        outputs = outputs.float().reshape(math.prod(rows), self.columns)
        if self.score == "accuracy":
            return outputs, labels.flatten().long()
        return outputs, labels.float().reshape(outputs.shape)
