"""How a network is optimised: the optimisers, their schedule and the loss."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer


@dataclass
class Recipe:
    optimisers: list[Optimizer]
    rate_factor: Callable[[float], float]  # of the share of the steps that is done
    label_smoothing: float = 0.0
    bfloat16_on_cpu: bool = False  # where the processor has it; a GPU always uses it
    mixed_precision: bool = True
    compiles: bool = True  # on a GPU, where it pays
    largest_gradient: float | None = None  # a longer one is scaled down to this norm


def linear_decay(done: float) -> float:
    return 1 - done


class Muon(Optimizer):
    """Nesterov momentum with an orthogonalised update, for filters that a normalisation follows.

    torch's Muon takes only matrices, one at a time. Here layers of one shape move together.
    """

    def __init__(self, filters: Iterable[Tensor], rate: float, momentum: float = 0.85) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in filters:
            by_shape.setdefault(weight.shape, []).append(weight)
        groups = [{"params": weights} for weights in by_shape.values()]
        super().__init__(groups, {"lr": rate, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights, momentum = group["params"], group["momentum"]
            gradients = torch.stack([weight.grad for weight in weights])
            state = self.state[weights[0]]
            velocity = state["velocity"] = state.get("velocity", 0) * momentum + gradients
            update = orthogonalise(gradients.add(velocity, alpha=momentum).flatten(2))
            # The output ignores a layer's norm, so fixing it makes the rate a relative step.
            matrices = torch.stack(weights).flatten(2)
            matrices *= matrices.shape[1] ** 0.5 / matrices.norm(dim=(1, 2), keepdim=True)
            moved = (matrices - group["lr"] * update).view(gradients.shape)
            torch._foreach_copy_(weights, moved.unbind())


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1, by the Newton–Schulz iteration of Jordan et al."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)
