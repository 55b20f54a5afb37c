"""Borrowing a model: eval mode and full precision for a while, then everything as it was."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from layerscope.console import say
from layerscope.devices import is_out_of_memory, on_card_of, torch_device
from layerscope.errors import LayerscopeError

OPERATIONS = ("matmul", "conv", "rnn")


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
    """Seed the global generators of Python, NumPy and torch, and put them back afterwards."""
    # Starting CUDA takes seconds and GPU memory, so it is seeded only if it is running already.
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        random.seed(int(seed))
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        np.random.seed(int(seed) % 2**32)  # noqa: NPY002
        for generator in (torch.default_generator, *on_gpus):
            undo.callback(generator.set_state, generator.get_state())
            generator.manual_seed(int(seed))
        yield


@contextmanager
def borrowed(model: nn.Module, device: str) -> Iterator[torch.device]:
    """Yield the device that the model's inputs belong on."""
    with ExitStack() as undo:
        undo.enter_context(on_card_of(model, device))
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
        # Compiled modules would skip the hooks. `set_stance` imports torch._dynamo, which is slow,
        # and nothing can have been compiled without it.
        if "torch._dynamo" in sys.modules:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield target


def _turn_off_tf32(undo: ExitStack) -> None:
    cudnn = torch.backends.cudnn
    libraries = (torch.backends.cuda, cudnn, torch.backends.mkldnn)
    # From torch 2.9 each kind of operation has a switch. In 2.9 a module can hide `cudnn.rnn`.
    kinds: list[Any] = [getattr(b, name, None) for b in libraries for name in OPERATIONS]
    kinds = [kind for kind in kinds if hasattr(kind, "fp32_precision")]
    for kind in kinds:
        undo.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
    # The older switches must agree with the newer ones, or a model that reads them fails. Reading
    # one raises if the caller has already made them disagree.
    with suppress(RuntimeError):
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    with suppress(RuntimeError):
        undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    for kind in kinds:
        kind.fp32_precision = "ieee"


def _place(model: nn.Module, device: str, undo: ExitStack) -> torch.device:
    # Weights that are moved in inference mode could never be trained again.
    move = torch.inference_mode(False)(model.to)
    homes = list(dict.fromkeys(item.device for item in [*model.parameters(), *model.buffers()]))
    if not homes:
        return torch_device(device)
    home = homes[0]
    # A model that its owner put on an accelerator, or spread over several, stays there.
    if len(homes) > 1 or (device == "auto" and home.type != "cpu"):
        return home
    if (wanted := torch_device(device)) == home:
        return home
    undo.callback(move, home)
    try:
        move(wanted)
    except RuntimeError as error:
        if device != "auto" or not is_out_of_memory(error):
            raise
        say("The model runs on the CPU, since it does not fit the GPU's free memory.")
        move(home)
        return home
    return wanted


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    flags = {module: module.training for module in model.modules()}
    # Some modules, such as quantisation observers, update their buffers even in eval mode.
    buffers = [(b, b.clone()) for b in model.buffers()]
    # Others put a new tensor in a buffer's place, and may keep its size in an attribute.
    places = {module: (dict(module._buffers), dict(vars(module))) for module in flags}
    try:
        model.eval()
        for module in flags:
            module.training = False  # A module may override `train` and ignore the call.
        yield
    finally:
        # `train` may do more than set the flag: LoRA layers merge their weights in it.
        model.train(flags[model])
        for module, flag in flags.items():
            module.training = flag
            held, attributes = places[module]
            if any(module._buffers.get(name) is not buffer for name, buffer in held.items()):
                module._buffers.update(held)
                vars(module).update(attributes)
        for buffer, before in buffers:
            is_comparable = buffer.layout == torch.strided and buffer.shape == before.shape
            if is_comparable and not buffer.equal(before):
                buffer.copy_(before)
