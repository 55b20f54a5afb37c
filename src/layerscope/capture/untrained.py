"""The same model with nothing learned: the baseline that shows what training adds."""

import copy

import torch
from torch import nn

from layerscope.capture.state import seeded, unwrap

# Frozen batch norms keep what they learned in buffers, and have no reset of their own.
NORM_BUFFERS = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}


def untrained_copy(model: nn.Module, seed: int) -> nn.Module:
    """Each module initialises itself. Whatever none of them covers gets the usual start."""
    original = unwrap(model)
    untrained = copy.deepcopy(original).cpu()
    weights = {name: p for name, p in untrained.named_parameters() if p.is_floating_point()}
    with torch.no_grad(), seeded(seed):
        for weight in weights.values():
            weight.fill_(torch.nan)  # marks what no reset has reached
        for module in reversed(list(untrained.modules())):
            # After `module.compile()`, the copy's compiled call would still run the original.
            module._compiled_call_impl = None
            for method in ("reset_parameters", "_reset_parameters"):
                if hasattr(module, method):
                    getattr(module, method)()
            buffers = dict(module.named_buffers(recurse=False))
            if "running_var" in buffers:
                for name in buffers.keys() & NORM_BUFFERS.keys():
                    buffers[name].fill_(NORM_BUFFERS[name])
        for name, weight in weights.items():
            if not weight.isnan().any():
                continue
            if weight.ndim > 1 or "embed" in name.rpartition(".")[2]:
                weight.normal_(std=0.02)
            else:
                weight.fill_(0 if name.endswith(("bias", "beta")) else 1)
    return untrained
