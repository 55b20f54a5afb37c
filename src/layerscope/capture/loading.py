"""Building a model from a text such as `timm:resnet18`, with its own preprocessing."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import nn

from layerscope.capture.hub import OwnProcessor, load_network, local
from layerscope.capture.state import seeded, unwrap
from layerscope.errors import LayerscopeError, did_you_mean, needing_extras
from layerscope.importing import import_callable
from layerscope.options import Options

State = dict[str, torch.Tensor]

CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")
HEAD_TENSORS = 6  # More than these cannot be a new head.


class LoadedModel(NamedTuple):
    network: nn.Module
    # A Hugging Face processor, or a function from one RGB image, text or recording to one input.
    preprocess: Any
    has_fixed_preprocess: bool = False  # It draws no random numbers, so threads can share the work.
    finds_processor: bool = True  # Without `preprocess`, a Hugging Face model reads with its own.


def with_preprocessing(model: nn.Module, options: Options) -> LoadedModel:
    """For a model that comes from Python. Its user's `forward` may read the texts itself."""
    model = unwrap(model)
    if options.preprocess is not None or options.forward:
        return LoadedModel(model, options.preprocess, finds_processor=False)
    if hasattr(model, "pretrained_cfg"):
        return _with_timm_transform(model)
    return LoadedModel(model, OwnProcessor.of(model))


@needing_extras()
def load_model(
    spec: str, weights: Path | str | None = None, classes: int | None = None, tags: bool = False
) -> LoadedModel:
    """`spec` is hf:NAME, timm:NAME, torchvision:NAME, module:function or file.py:function.

    Without `weights`, the libraries fetch their pretrained ones. With `classes`, their model gets a
    head of that size, which is fresh unless the weights have one, and is for each token if `tags`.
    A function takes no arguments and returns a model, or a model and its preprocessing.
    """
    library, _, name = spec.partition(":")
    if not library or not name:
        raise LayerscopeError(
            f"The model {spec!r} should be torchvision:NAME, timm:NAME, hf:NAME or module:function."
        )
    state = None if weights is None else read_weights(Path(weights))
    if library == "hf":
        loaded = LoadedModel(
            load_network(name, state is None, classes, tags), OwnProcessor(local(name))
        )
    elif library in LIBRARIES:
        build = partial(LIBRARIES[library], name, state)
        loaded = build(classes)
        if state and not classes and (saved := _other_class_count(loaded.network, state)):
            loaded = build(saved)
    else:
        loaded = _from_function(spec)
    if state is not None:
        load_state(loaded.network, state, bool(classes), f"{weights} does not fit {spec}")
    return loaded


def load_state(network: nn.Module, state: State, has_new_head: bool, problem: str) -> None:
    own, state = network.state_dict(), _without_prefixes(state, network)
    if base := getattr(network, "base_model_prefix", ""):
        # A Hugging Face checkpoint may be of the same model with another head, or with none.
        moved = (
            {key.removeprefix(f"{base}."): value for key, value in state.items()},
            {f"{base}.{key}": value for key, value in state.items()},
        )
        state = max(state, *moved, key=lambda keyed: len(keyed.keys() & own.keys()))
        shared = {value.data_ptr(): state[key] for key, value in own.items() if key in state}
        state = {
            key: shared[value.data_ptr()]
            for key, value in own.items()
            if value.data_ptr() in shared
        }
    if has_new_head:
        head = {key for key in own if key not in state or state[key].shape != own[key].shape}
        state = state | {key: own[key] for key in head} if len(head) <= HEAD_TENSORS else state
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        reason = " ".join(str(error).split("\n", 1)[-1].split())[:300]
        raise LayerscopeError(f"{problem}: {reason}") from error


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


def _torchvision(name: str, state: State | None, classes: int | None) -> LoadedModel:
    from torchvision import models

    names = models.list_models(models)
    if name not in names:
        raise LayerscopeError(
            f"torchvision has no classifier {name!r}. {did_you_mean(name, names)}"
        )
    default = models.get_model_weights(name)["DEFAULT"]
    # torchvision sets these only when it loads its weights itself.
    options: dict[str, Any] = {"num_classes": classes} if classes else {}
    if name in ("googlenet", "inception_v3"):
        has_heads = not classes and any("aux" in key.lower() for key in state or ())
        options |= {"transform_input": True, "init_weights": False, "aux_logits": has_heads}
    elif name.startswith("vit_"):
        options["image_size"] = default.meta["min_size"][0]
    network = models.get_model(name, **options)
    if state is None:
        try:
            downloaded = models.get_model(name, weights=default).state_dict()
        except OSError as error:
            raise _no_download(f"torchvision:{name}", error) from error
        kept = {key: downloaded[key] for key in network.state_dict()}
        load_state(network, kept, bool(classes), f"The download does not fit {name}")
    return LoadedModel(network, default.transforms(), has_fixed_preprocess=True)


def _timm(name: str, state: State | None, classes: int | None) -> LoadedModel:
    import timm

    name = name.removeprefix("timm/")
    if ":" not in name and not timm.is_model(name):
        raise LayerscopeError(
            f"timm has no model {name!r}. {did_you_mean(name, timm.list_models())}"
        )
    try:
        network = timm.create_model(name, pretrained=state is None, num_classes=classes)
    except (OSError, RuntimeError) as error:
        raise _no_download(f"timm:{name}", error) from error
    return _with_timm_transform(network)


def _with_timm_transform(network: nn.Module) -> LoadedModel:
    from timm.data import create_transform, resolve_model_data_config

    transform = create_transform(**resolve_model_data_config(network))
    return LoadedModel(network, transform, has_fixed_preprocess=True)


LIBRARIES = {"timm": _timm, "torchvision": _torchvision}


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
