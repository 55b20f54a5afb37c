"""A network's file: its weights as safetensors, with what it takes to build it again."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import nn

from layerscope.files import FORMAT_VERSION, check_format, write_file

# The arguments of a study's `network`. A `family` beside them only describes the file.
Blueprint = dict[str, Any]


def build_network(build: Callable[..., Any], blueprint: Blueprint) -> Any:
    arguments = {name: value for name, value in blueprint.items() if name != "family"}
    return build(**arguments).to(memory_format=torch.channels_last)


def probed_layers(network: nn.Module) -> list[str]:
    return [name for name, _ in network.named_children() if name.startswith(("input", "layer"))]


def write_network(path: Path, network: nn.Module, blueprint: Blueprint) -> None:
    # Copies, since safetensors refuses weights that are tied.
    state = {
        name: value.cpu().clone(memory_format=torch.contiguous_format)
        for name, value in network.state_dict().items()
    }
    about = json.dumps({"format": FORMAT_VERSION, "blueprint": blueprint})
    write_file(path, save(state, {"layerscope": about}))


def read_blueprint(path: Path) -> Blueprint:
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["layerscope"])
    check_format(about["format"], path)
    return about["blueprint"]


def read_network(path: Path, build: Callable[..., Any]) -> nn.Sequential:
    # Building draws initial weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]):
        network = build_network(build, read_blueprint(path))
    network.load_state_dict(load_file(path))
    return network.eval()
