"""The networks of Montavon, Braun and Müller (2010), section 3."""

from collections import OrderedDict

from torch import nn

HIDDEN_UNITS = 784


def montavon_network(kind: str, shape: list[int], outputs: int) -> nn.Sequential:
    """Its last module is the softmax, so `network[:-1]` gives logits. `pmlp` is an `mlp`."""
    channels, height, width = shape
    if kind == "cnn":
        # Padding by 2 makes a digit 32×32, which the two blocks take to 5×5.
        area = ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2)
        hidden = [
            nn.Sequential(nn.Conv2d(channels, 36, 5, padding=2), nn.AvgPool2d(2), nn.Tanh()),
            nn.Sequential(nn.Conv2d(36, 36, 5), nn.AvgPool2d(2), nn.Tanh()),
            _dense(36 * area, 400),
        ]
    else:
        sizes = (channels * height * width, HIDDEN_UNITS, HIDDEN_UNITS)
        hidden = [_dense(inputs, HIDDEN_UNITS) for inputs in sizes]
    network = nn.Sequential(
        OrderedDict(
            input=nn.Identity(),
            **{f"layer{number}": layer for number, layer in enumerate(hidden, 1)},
            head=nn.Linear(400 if kind == "cnn" else HIDDEN_UNITS, outputs),
            layer4=nn.Softmax(dim=1),
        )
    )
    for layer in weighted_layers(network):
        nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
        nn.init.zeros_(layer.get_parameter("bias"))
    return network


def weighted_layers(network: nn.Module) -> list[nn.Linear | nn.Conv2d]:
    return [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]


def _dense(inputs: int, units: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, units), nn.Tanh())
