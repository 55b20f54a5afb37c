"""What watching a network's layers costs, against an epoch of training it."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from layerscope.benchmarks.harness import Contender, Measurement, compare
from layerscope.monitor import Monitor

BATCH_SIZE, CLASSES = 128, 10


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.body = nn.Sequential(*_conv(inputs, width, stride), nn.ReLU(), *_conv(width, width))
        self.skip = nn.Conv2d(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu()


def _conv(inputs: int, width: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)


def _resnet8() -> nn.Module:
    """The smallest of the usual CIFAR networks. The probes weigh less beside a larger one."""
    stem = nn.Sequential(*_conv(3, 16), nn.ReLU())
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))
    return nn.Sequential(stem, _Residual(16, 16), _Residual(16, 32), _Residual(32, 64), head)


def _images(rows: int) -> TensorDataset:
    """Each class has a faint colour of its own, so that the probe has something to fit."""
    labels = torch.arange(rows) % CLASSES
    colours = torch.randn(CLASSES, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    return TensorDataset(torch.randn(rows, 3, 32, 32).add_(0.05 * colours[labels]), labels)


def monitor_measurements(
    device: torch.device, rows: int = 50_000, probed: int = 2000
) -> list[Measurement]:
    """An epoch that takes 20 times as long as the monitor means an overhead of 5%."""
    torch.manual_seed(0)
    train, network = _images(rows), _resnet8().to(device)
    optimiser = torch.optim.AdamW(network.parameters())
    options = {"probes": ["linear"], "max_rows": probed, "device": device.type}
    monitor = Monitor(train, _images(probed), **options)

    def epoch() -> float:
        for inputs, labels in DataLoader(train, BATCH_SIZE, shuffle=True):
            loss = nn.functional.cross_entropy(network(inputs.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return loss.item()

    # The first call pays for imports.
    monitor.measure(network, 0)
    lines = compare(
        f"`Monitor` with `linear` on {probed:,} + {probed:,} rows, ResNet-8, {device.type}",
        lambda: monitor.measure(network, 1),
        [Contender(f"a plain epoch of {rows:,} rows", epoch)],
        lambda *_: True,
        target=20,
    )
    return [replace(line, agrees=None) for line in lines]
