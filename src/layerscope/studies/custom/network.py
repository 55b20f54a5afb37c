"""Building the user's network, and building it again from its stored weights."""

from collections.abc import MutableMapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from layerscope.capture.loading import LoadedModel, load_model, load_state, read_weights
from layerscope.capture.state import seeded
from layerscope.datasets.columns import IMAGES
from layerscope.datasets.source import TOKENS, Source
from layerscope.errors import LayerscopeError
from layerscope.studies.custom.arguments import Functions, users_function
from layerscope.studies.custom.study import HUBS
from layerscope.training.weights import Blueprint, read_blueprint

AT_HOME = f"{Path.home()}/", f"hf:{Path.home()}/"


def about_data(source: Source) -> dict[str, Any]:
    if source.kind != IMAGES:
        return {"classes": len(source.classes)}
    shape = list(source.train.pixels(source.train.rows[0]).shape)
    return {"classes": len(source.classes), "channels": shape[0], "input_shape": shape}


def blueprint_of(functions: Functions, source: Source, rows: np.ndarray) -> Blueprint:
    spec = functions.settings.model
    blueprint = {
        "family": "custom",
        # The file is shared, and the home folder says who its author is.
        "model": spec.replace(f"{Path.home()}/", "~/", 1) if spec.startswith(AT_HOME) else spec,
        "keywords": functions.keywords(functions.build, about_data(source)),
        "classes": len(source.classes),
    }
    if source.target == TOKENS:
        blueprint["tags"] = True
    if source.target == "values" and not functions.loop:
        values = source.train.labels[rows].astype(float).reshape(len(rows), -1)
        spread = np.where(values.std(0) > 0, values.std(0), 1)
        blueprint["units"] = {"mean": values.mean(0).tolist(), "spread": spread.tolist()}
    return blueprint


def build_model(blueprint: Blueprint, weights: Path | None = None) -> LoadedModel:
    spec = blueprint["model"]
    if spec.startswith(HUBS):
        model = load_model(spec, weights, blueprint["classes"], blueprint.get("tags", False))
    else:
        built = users_function(spec)(**blueprint["keywords"])
        model = LoadedModel(*built) if isinstance(built, tuple) else LoadedModel(built, None)
        if not isinstance(model.network, nn.Module):
            raise LayerscopeError(
                f"{spec} returned {type(model.network).__name__}. It should return a "
                "torch.nn.Module, or one and its preprocessing."
            )
        if weights:
            load_state(
                model.network, read_weights(weights), False, f"{weights} does not fit {spec}"
            )
    if "units" in blueprint:
        model.network.register_forward_hook(partial(_in_units, **blueprint["units"]))
    return model


def read_model(path: Path) -> LoadedModel:
    # Building draws initial weights, which must not move the caller's random state.
    with seeded(0):
        model = build_model(read_blueprint(path), path)
    model.network.eval()
    return model


def _in_units(_: nn.Module, __: Any, outputs: Any, mean: list[float], spread: list[float]) -> Any:
    """The network learns values of about ±1, and its caller gets them in the labels' units."""
    if isinstance(outputs, MutableMapping):
        outputs["logits"] = _in_units(_, __, outputs["logits"], mean, spread)
    if isinstance(outputs, tuple | list):
        return (_in_units(_, __, outputs[0], mean, spread), *outputs[1:])
    # An output of another width is left for the loss to refuse.
    if isinstance(outputs, Tensor) and outputs[0].numel() == len(mean):
        values = outputs.float()
        return values * values.new_tensor(spread) + values.new_tensor(mean)
    return outputs
