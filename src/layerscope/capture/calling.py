"""How a model is called on a batch, unless the user's `forward` says how."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from layerscope.capture.batches import named_leaves
from layerscope.capture.dataflow import tensors_in
from layerscope.errors import LayerscopeError, ModelError

# The key of a model's one input, where layerscope has padded it and put a mask beside it.
ONLY_INPUT = "layerscope input"

Caller = Callable[[Any], Any]
# How Hugging Face's models with a tower for each kind of input run one of them.
TOWERS = ("get_text_features", "get_image_features", "get_audio_features")
REJECTIONS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Enough(BaseException):
    """Ends a pass from within a hook. A model's own `except Exception` lets it by."""


def callers(model: nn.Module) -> list[Caller]:
    """Return the whole model, and then the parts that can run where its inputs are not all here."""
    is_two_halves = hasattr(model, "get_encoder") and hasattr(model, "decoder")
    is_two_halves |= getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    parts: list[Any] = [model]
    parts += [model.get_encoder()] if is_two_halves and hasattr(model, "get_encoder") else []  # type: ignore[operator]
    parts += [getattr(model, name) for name in TOWERS if hasattr(model, name)]
    return [partial(_call, part, _parameters(part)) for part in parts]


def call_model(model: nn.Module, inputs: Any) -> Any:
    """Dicts go in by keyword, and tuples by position."""
    return _call(model, _parameters(model), inputs)


def _parameters(part: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(part, "forward", part)).parameters


def _call(part: Any, parameters: Mapping[str, inspect.Parameter], inputs: Any) -> Any:
    if type(inputs) in (list, tuple) and len(inputs) <= len(parameters) and tensors_in(inputs):
        return part(*inputs)
    if not isinstance(inputs, Mapping):
        return part(inputs)
    if ONLY_INPUT in inputs:
        return part(inputs[ONLY_INPUT])
    takes_any = any(item.kind is item.VAR_KEYWORD for item in parameters.values())
    needs_any = any(
        item.default is item.empty and item.kind is item.POSITIONAL_OR_KEYWORD
        for item in parameters.values()
    )
    named = {
        key: value
        for key, value in inputs.items()
        if key in parameters or (takes_any and isinstance(value, torch.Tensor))
    }
    if named.keys() & parameters.keys() or (named and not needs_any):
        return part(**named)
    signals = [tensor for tensor in tensors_in(inputs) if tensor.ndim > 1]
    return part(signals[0] if len(signals) == 1 else inputs)


def input_names(model: nn.Module, inputs: Any, forward: Callable[..., Any] | None) -> list[str]:
    """Name each leaf by its key, or else by the parameter that it is passed as."""
    if type(inputs) in (list, tuple) and tensors_in(inputs):
        passed = _first_arguments(model, partial(forward or call_model, model, inputs))
        inputs = [{_passed_as(part, passed): part} for part in inputs]
    return [name for name, _ in named_leaves(inputs)]


def _first_arguments(model: nn.Module, run: Callable[[], Any]) -> dict[str, Any]:
    """Return the arguments of the first module that `run` calls, which then does not run."""
    passed: dict[str, Any] = {}

    def stop(module: nn.Module, args: Any, kwargs: Any) -> None:
        passed.update(zip(_parameters(module), args, strict=False), **kwargs)
        raise Enough

    with ExitStack() as hooks, suppress(Enough, Exception):
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(stop, with_kwargs=True))
        run()
    return passed


def _passed_as(part: Any, passed: Mapping[str, Any]) -> str:
    """A tensor may have changed its device or its type on the way."""
    tensors = {name: value for name, value in passed.items() if torch.is_tensor(value)}
    same = (name for name, value in tensors.items() if value is part)
    equal = (
        name
        for name, value in tensors.items()
        if torch.is_tensor(part) and value.shape == part.shape and (value.cpu() == part.cpu()).all()
    )
    return next(chain(same, equal), "")


@contextmanager
def refusing(inputs: Any) -> Iterator[None]:
    """Turn the errors with which torch and its libraries reject an input into a refusal."""
    try:
        yield
    except (LayerscopeError, torch.OutOfMemoryError):
        raise
    except REJECTIONS as error:
        given = " and ".join(
            f"{name} of ".removeprefix(" of ") + _described(leaf)
            for name, leaf in list(named_leaves(inputs))[:6]
        )
        reason = str(error).strip().split("\n")[0].rstrip(".")
        refusal = ModelError(f"The model fails on a batch of {given}: {reason}.")
        refusal.add_note(
            "layerscope called the model on a batch without its labels. To call it in another "
            "way, as on the first of two views, pass forward=lambda model, x: model(x[0])."
        )
        raise refusal from error


def _described(leaf: Any) -> str:
    if isinstance(leaf, torch.Tensor):
        return f"shape {tuple(leaf.shape)}"
    return "texts" if type(leaf) in (list, tuple) else f"type {type(leaf).__name__}"
