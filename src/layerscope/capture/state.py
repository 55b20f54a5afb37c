"""Borrowing a model: eval mode and full precision for a while, then everything as it was."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import nn

from layerscope.devices import torch_device
from layerscope.errors import LayerscopeError


def unwrap(model: Any) -> nn.Module:
    """Take off `torch.compile` and the data-parallel wrappers, which hide layers from hooks."""
    if isinstance(model, torch.jit.ScriptModule):
        raise LayerscopeError(
            "A TorchScript model takes no hooks. Pass the model it was made from."
        )
    if not isinstance(model, nn.Module):
        raise LayerscopeError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise LayerscopeError("The model has lazy layers with no weights yet. Run it once first.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    return unwrap(model._orig_mod) if "_orig_mod" in model._modules else model


def input_dtype(model: nn.Module) -> torch.dtype | None:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), None)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from `seed` on the CPU, then go on with the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def borrowed(model: nn.Module, device: str) -> Iterator[torch.device]:
    """Yield the device that the model's inputs belong on."""
    with ExitStack() as undo:
        target = _place(model, device, undo)
        undo.enter_context(torch.no_grad())
        undo.enter_context(_evaluating(model))
        undo.enter_context(torch.autocast(target.type, enabled=False))
        _turn_off_tf32(undo)
        # The fused transformer passes nested tensors between layers, or skips their modules.
        undo.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        # Compiled parts would skip the hooks. There are none unless the slow import has happened.
        if "torch._dynamo" in sys.modules:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield target


def _turn_off_tf32(undo: ExitStack) -> None:
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    kernels = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    for kind in kernels:
        undo.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
    # Models that use `cudnn.flags` read this older switch, which raises if it disagrees with the
    # newer ones. It raises here if the caller has already made them disagree.
    with suppress(RuntimeError):
        undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    for kind in kernels:
        kind.fp32_precision = "ieee"


def _place(model: nn.Module, device: str, undo: ExitStack) -> torch.device:
    # Weights that are moved in inference mode could never be trained again.
    move = torch.inference_mode(False)(model.to)
    wanted = torch_device(device)
    homes = list(dict.fromkeys(item.device for item in [*model.parameters(), *model.buffers()]))
    if not homes:
        return wanted
    home = homes[0]
    # A model that its owner put on an accelerator, or spread over several, stays there.
    if len(homes) > 1 or home.type == wanted.type or (device == "auto" and home.type != "cpu"):
        return home
    undo.callback(move, home)
    move(wanted)
    return wanted


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    flags = {module: module.training for module in model.modules()}
    # Some modules count or observe even in eval mode.
    buffers = [(b, b.clone()) for b in model.buffers()]
    try:
        model.eval()
        for module in flags:
            module.training = False  # even where an override of `train` declines
        yield
    finally:
        # `train` may do more than set the flag: LoRA layers merge their weights in it.
        model.train(flags[model])
        for module, flag in flags.items():
            module.training = flag
        for buffer, before in buffers:
            is_comparable = buffer.layout == torch.strided and buffer.shape == before.shape
            if is_comparable and not buffer.equal(before):
                buffer.copy_(before)
