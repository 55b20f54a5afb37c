"""A network's file: its weights as safetensors, with what it takes to build it again."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from layerscope.files import FORMAT_VERSION, atomic, check_format
from layerscope.networks.montavon import montavon_network
from layerscope.networks.plain import plain_network

Blueprint = dict[str, Any]  # "family", and the arguments of that family's function
FAMILIES: dict[str, Any] = {"plain": plain_network, "montavon": montavon_network}


def build_network(blueprint: Blueprint) -> nn.Sequential:
    arguments = dict(blueprint)
    network = FAMILIES[arguments.pop("family")](**arguments)
    return network.to(memory_format=torch.channels_last)


def probed_layers(network: nn.Module) -> list[str]:
    return [name for name, _ in network.named_children() if name.startswith(("input", "layer"))]


def as_inputs(images: Tensor) -> Tensor:
    """These networks take bytes scaled to 0…1, and other numbers as they are."""
    return images / 255 if images.dtype == torch.uint8 else images


def write_network(path: Path, network: nn.Module, blueprint: Blueprint) -> None:
    state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    about = json.dumps({"format": FORMAT_VERSION, "blueprint": blueprint})
    with atomic(path) as partial:
        partial.write_bytes(save(state, {"layerscope": about}))


def read_network(path: Path) -> nn.Sequential:
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["layerscope"])
        check_format(about["format"], path)
        # Building draws initial weights, which must not move the caller's random state.
        with torch.random.fork_rng(devices=[]):
            network = build_network(about["blueprint"])
        network.load_state_dict({name: file.get_tensor(name) for name in network.state_dict()})
    return network.eval()
