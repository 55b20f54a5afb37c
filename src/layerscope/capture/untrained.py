"""The same model with nothing learned: the baseline that shows what training adds."""

import copy
import sys
import warnings
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from layerscope.capture.state import seeded, unwrap
from layerscope.errors import LayerscopeError

# Frozen batch norms keep what they learned in buffers, and have no reset of their own.
NORM_BUFFERS = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
LEARNED = ("weight", "_packed_params", "codebook")


def untrained_copy(model: nn.Module, seed: int) -> nn.Module:
    """A library's model starts as that library builds it. Other modules initialise themselves."""
    original = unwrap(model)
    _check_resettable(original)
    untrained = copy.deepcopy(original).cpu()
    with torch.no_grad(), seeded(seed):
        _reset(untrained)
        _as_its_library_would(untrained)
    return untrained


def _check_resettable(model: nn.Module) -> None:
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for name, value in model.state_dict().items():
        if name in parameters:
            weight = parameters[name]
            is_fixed = not weight.is_floating_point() or type(weight.data) is not torch.Tensor
        else:
            is_matrix = not torch.is_tensor(value) or value.ndim > 1
            is_fixed = is_matrix and name.endswith(LEARNED)
        if is_fixed:
            raise LayerscopeError(
                f"{name} is quantised or is no parameter, so it cannot be made untrained. Leave "
                "out `baseline`, or probe the model as it was before."
            )


def _reset(model: nn.Module) -> None:
    weights = dict(model.named_parameters())
    for weight in weights.values():
        weight.fill_(torch.nan)  # marks what no reset has reached
    for module in reversed(list(model.modules())):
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


def _as_its_library_would(module: nn.Module) -> None:
    twin = None
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        twin = _built_afresh(module)
    if twin is None:
        for child in module.children():
            _as_its_library_would(child)
        return
    # A head of the user's own keeps the start that it gave itself.
    own, fresh = module.state_dict(), twin.state_dict()
    for name in _shared(module, twin):
        own[name].copy_(fresh[name])


def _built_afresh(module: Any) -> nn.Module | None:
    home = type(module).__module__
    if hasattr(module, "save_pretrained") and home.startswith("transformers."):
        return type(module)(copy.deepcopy(module.config))
    if home.startswith("timm.") and hasattr(module, "pretrained_cfg"):
        name = module.pretrained_cfg["architecture"]
        return sys.modules["timm"].create_model(name, num_classes=module.num_classes)
    if not home.startswith("torchvision.models."):
        return None
    # torchvision keeps no name on its models, so the builder is found by the weights' shapes.
    models, fits = sys.modules["torchvision.models"], {}
    for name in models.list_models(sys.modules[home.rpartition(".")[0]]):
        if (build := models.get_model_builder(name)).__module__ == home:
            with torch.device("meta"), suppress(RuntimeError, NotImplementedError):
                fits[build] = len(_shared(module, build()))
    best = max(fits, key=fits.__getitem__)
    return best() if 2 * fits[best] > len(module.state_dict()) else None


def _shared(module: nn.Module, twin: nn.Module) -> list[str]:
    shapes = {name: value.shape for name, value in twin.state_dict().items()}
    return [name for name, value in module.state_dict().items() if shapes.get(name) == value.shape]
