"""Building a model from a text such as `timm:resnet18`, with its own preprocessing."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import nn

from layerscope.capture.state import seeded
from layerscope.errors import LayerscopeError, did_you_mean, needing_extras
from layerscope.importing import import_callable

State = dict[str, torch.Tensor]

CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


class LoadedModel(NamedTuple):
    network: nn.Module
    preprocess: Callable[[Any], torch.Tensor] | None  # from an RGB PIL image to one input


@needing_extras()
def load_model(spec: str, weights: Path | str | None = None) -> LoadedModel:
    """`spec` is `torchvision:NAME`, `timm:NAME`, `module:function` or `file.py:function`.

    Without `weights`, the two libraries fetch their pretrained ones. A function takes no
    arguments and returns a model, or a model and its preprocessing.
    """
    library, _, name = spec.partition(":")
    if not library or not name:
        raise LayerscopeError(
            f"The model {spec!r} should be torchvision:NAME, timm:NAME or module:function."
        )
    state = None if weights is None else read_weights(Path(weights))
    if library in ("torchvision", "timm"):
        build = partial(_torchvision if library == "torchvision" else _timm, name, state is None)
        loaded = build()
        if state and (classes := _other_class_count(loaded.network, state)):
            loaded = build(num_classes=classes)
    else:
        loaded = _from_function(spec)
    if state is not None:
        try:
            loaded.network.load_state_dict(_without_prefixes(state, loaded.network))
        except RuntimeError as error:
            reason = " ".join(str(error).split("\n", 1)[-1].split())[:300]
            raise LayerscopeError(f"{weights} does not fit {spec}: {reason}") from error
    return loaded


def read_weights(path: Path) -> State:
    if not path.is_file():
        raise LayerscopeError(f"The weights file {path} does not exist.")
    try:
        state: Any = (
            load_file(path)
            if path.suffix == ".safetensors"
            else torch.load(path, map_location="cpu", weights_only=True)
        )
    except Exception as error:  # the readers raise many types for a damaged file
        raise LayerscopeError(
            f"{path} is damaged or holds more than tensors, and pickled objects are never "
            "loaded. Save the weights with torch.save(model.state_dict(), ...) or safetensors."
        ) from error
    for key in CHECKPOINT_KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not any(map(torch.is_tensor, state.values())):
        raise LayerscopeError(
            f"{path} holds no state dict, at its top or under {' or '.join(CHECKPOINT_KEYS)}."
        )
    return dict(state)


def _without_prefixes(state: State, network: nn.Module) -> State:
    """Drop what DataParallel, torch.compile and Lightning put in front of every key."""
    if state.keys() & network.state_dict().keys():
        return state
    for prefix in WRAPPER_PREFIXES:
        if all(key.startswith(prefix) for key in state):
            return _without_prefixes({k.removeprefix(prefix): v for k, v in state.items()}, network)
    return state


def _other_class_count(network: nn.Module, state: State) -> int | None:
    """Return the size of a fine-tuned head, if it is not the library's."""
    key, head = list(network.state_dict().items())[-1]
    saved = _without_prefixes(state, network).get(key)
    return len(saved) if saved is not None and saved.shape != head.shape else None


def _torchvision(name: str, pretrained: bool, **options: Any) -> LoadedModel:
    from torchvision import models

    names = models.list_models(models)
    if name not in names:
        raise LayerscopeError(
            f"torchvision has no classifier {name!r}. {did_you_mean(name, names)}"
        )
    default = models.get_model_weights(name)["DEFAULT"]
    try:
        network = models.get_model(name, weights=default if pretrained else None, **options)
    except OSError as error:
        raise _no_download(f"torchvision:{name}", error) from error
    return LoadedModel(network, default.transforms())


def _timm(name: str, pretrained: bool, **options: Any) -> LoadedModel:
    import timm

    name = name.removeprefix("timm/")
    if ":" not in name and not timm.is_model(name):
        raise LayerscopeError(
            f"timm has no model {name!r}. {did_you_mean(name, timm.list_models())}"
        )
    try:
        network = timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError) as error:
        raise _no_download(f"timm:{name}", error) from error
    config = timm.data.resolve_model_data_config(network)
    return LoadedModel(network, timm.data.create_transform(**config))


def _no_download(spec: str, error: Exception) -> LayerscopeError:
    reason = str(error).strip().split("\n")[0]
    return LayerscopeError(f"Could not load {spec} ({reason}). A weights file needs no download.")


def _from_function(spec: str) -> LoadedModel:
    # Weights that the module or the function leaves random are then the same in every run.
    with seeded(0):
        build = import_callable(spec, "function")
    with seeded(0):
        built = build if isinstance(build, nn.Module) else build()
    network, preprocess = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    if not isinstance(network, nn.Module):
        raise LayerscopeError(
            f"{spec} returned {type(network).__name__}. It should return a torch.nn.Module, "
            "or one and its preprocessing."
        )
    return LoadedModel(network, preprocess)
