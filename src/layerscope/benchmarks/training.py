"""The trainer against plain PyTorch, with a DataLoader and torchvision's transforms."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import models, transforms
from torchvision.models.resnet import BasicBlock

from layerscope.benchmarks.harness import Contender, Measurement, compare
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.source import Source
from layerscope.devices import CPU, tune_for_training
from layerscope.studies.custom.recipe import Training
from layerscope.studies.custom.study import CustomSettings
from layerscope.studies.oyallon.network import plain_network
from layerscope.studies.oyallon.recipe import prepare
from layerscope.studies.oyallon.study import PlainSettings
from layerscope.training.loop import fit

CPU_STEPS, GPU_STEPS = 20, 200
BATCH_SIZE = 128
LOADER_WORKERS = {0, min(8, (os.cpu_count() or 1) // 2)}
# A function of this module, the side of the images, the batch size, `augment`, and the target.
OWN_NETWORKS = (
    ("small_resnet", 32, BATCH_SIZE, True, 1.5),
    ("small_resnet", 32, BATCH_SIZE, False, 1.5),
    ("resnet18", 128, 16, False, 1.0),
)


def random_images(rows: int, side: int = 32) -> ImageSet:
    """The time of a step does not depend on what the images show."""
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(rows, 3, side, side), dtype=np.uint8)
    labels = random.integers(10, size=rows)
    return ImageSet("random", list("0123456789"), pixels, labels, pixels[:1], labels[:1], True)


def training_measurements(
    device: torch.device,
    widths: tuple[int, ...] = (16, 32),
    steps: int | None = None,
    degrees: tuple[float, ...] = (0.5, 1.0),
) -> Iterator[Measurement]:
    """Time the `paper` recipe. Both sides have run an epoch before, and share one allocator."""
    tune_for_training()
    on_gpu = device.type == "cuda"
    steps = steps or (GPU_STEPS if on_gpu else CPU_STEPS)
    images = random_images(steps * BATCH_SIZE)
    for width in widths:
        for degree in degrees:
            settings = _paper_settings(images, width, degree)
            with TemporaryDirectory() as work:
                ours = _our_epochs(settings, images, device, Path(work))
                theirs = [
                    _plain_epochs(settings, images, device, count) for count in LOADER_WORKERS
                ]
                for epochs in (ours, *theirs):
                    next(epochs)
                yield from compare(
                    f"{steps} training steps, K = {width}, degree {degree:g}, {device.type}",
                    ours.__next__,
                    [Contender("plain PyTorch", epochs.__next__) for epochs in theirs],
                    partial(_same_gradients, settings, device),
                    target=5 if on_gpu else 2,
                )


def own_network_measurements(
    device: torch.device, cases: Iterable[Any] = OWN_NETWORKS, steps: int | None = None
) -> Iterator[Measurement]:
    """Time a sweep's default recipe against AdamW in float32. Both have run an epoch before."""
    tune_for_training()
    steps = steps or (GPU_STEPS if device.type == "cuda" else CPU_STEPS)
    for name, side, size, augment, target in cases:
        images = random_images(steps * size, side)
        tensors = torch.tensor(images.train_images) / 255, torch.tensor(images.train_labels)
        data = _Pictures(images) if augment else TensorDataset(*tensors)
        keys = {"epochs": 1000, "batch_size": size, "validation": 0, "augment": augment}
        settings = CustomSettings(model=f"{__name__}:{name}", **keys).on(images)
        training, theirs = Training(settings, Source.of(images), device), []
        for workers in LOADER_WORKERS:
            network = deepcopy(training.network)
            optimiser = torch.optim.AdamW(network.parameters())
            theirs.append(_loader_epochs(network, optimiser, data, size, workers))
        with TemporaryDirectory() as work:
            ours = training.loop(Path(work))(lambda _: None)
            for epochs in (ours, *theirs):
                next(epochs)
            how = f"{'bfloat16' if training.bfloat16 else 'float32'}{', augmented' * augment}"
            yield from compare(
                f"{steps} training steps, {name}, {size} × {side} px, {how}, {device.type}",
                ours.__next__,
                [Contender("plain PyTorch", epochs.__next__) for epochs in theirs],
                partial(_same_logits, training, network),
                target,
            )


def small_resnet(classes: int) -> nn.Module:
    """Three residual blocks, of 16, 32 and 64 channels."""
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, 1, 1), nn.BatchNorm2d(16), nn.ReLU()]
    layers.append(BasicBlock(16, 16))
    for width in (32, 64):
        layers.append(BasicBlock(width // 2, width, 2, nn.Conv2d(width // 2, width, 1, 2)))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def resnet18(classes: int) -> nn.Module:
    return models.resnet18(num_classes=classes)


@torch.no_grad()
def _same_logits(training: Training, plain: nn.Module, *_: object) -> bool:
    """The timed runs draw different batches, so compare one pass with the same weights."""
    plain.load_state_dict(training.network.state_dict())
    inputs, _labels = next(iter(training.train))
    with torch.autocast(training.device.type, torch.bfloat16, training.bfloat16):
        ours = training.network.train()(inputs)
    theirs = plain.train()(inputs.contiguous())
    return bool((ours - theirs).norm() <= 0.05 * theirs.norm())


def flops_per_image(width: int) -> float:
    """Three passes of 3×3 multiply-adds: the first block, then four at each of three sizes."""
    return 3 * 9 * 2 * 32**2 * width * (3 + 4 * (1 + 1 / 4 + 1 / 16) * width)


def _training_dtype(device: torch.device) -> torch.dtype:
    """Older cards only emulate bfloat16, and train in float32."""
    is_older = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.float32 if is_older else torch.bfloat16


def matrix_rate(device: torch.device, side: int) -> float:
    """Return the operations a second of a large product, in the precision of training."""
    matrix = torch.randn(side, side, device=device, dtype=_training_dtype(device))
    (line,) = compare("", lambda: (matrix @ matrix)[0, 0].item(), [], np.equal)
    return 2 * side**3 / (line.seconds or np.inf)


def share_of_matrix_rate(
    device: torch.device, width: int, side: int, steps: int
) -> list[Measurement]:
    """Time training against the same arithmetic done as one kind of large product."""
    tune_for_training()
    images = random_images(steps * BATCH_SIZE)
    settings = _paper_settings(images, width, 1.0)
    flops = steps * BATCH_SIZE * flops_per_image(width)
    matrix = torch.randn(side, side, device=device, dtype=_training_dtype(device))

    def products() -> float:
        for _ in range(max(1, round(flops / (2 * side**3)))):
            product = matrix @ matrix
        return product[0, 0].item()

    with TemporaryDirectory() as work:
        ours = _our_epochs(settings, images, device, Path(work))
        next(ours)
        peer = Contender("the same arithmetic as matrix products", products)
        title = f"{steps} training steps, K = {width}, {device.type}"
        lines = compare(title, ours.__next__, [peer], np.equal, target=0.5)
    return [replace(line, agrees=None) for line in lines]


def _paper_settings(images: ImageSet, width: int, degree: float) -> PlainSettings:
    # The whole budget, so that the trainer compiles as it would for a real run.
    cell = PlainSettings(
        recipe="paper", width=width, degree=degree, validation=0, learning_rate=0.01
    )
    return cell.on(images)


def _our_epochs(
    settings: PlainSettings, images: ImageSet, device: torch.device, work: Path
) -> Iterator[object]:
    return fit(*prepare(settings, images, device), work / "checkpoint.pt")


class _PartialReLU(nn.Module):
    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[:, : self.k].relu(), x[:, self.k :]], dim=1)


class _Pictures(Dataset):
    """What `torchvision.datasets.CIFAR10` does with its array."""

    def __init__(self, images: ImageSet) -> None:
        self.pixels = images.train_images.transpose(0, 2, 3, 1).copy()
        self.labels = images.train_labels
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(images.shape[-1], padding=2, padding_mode="reflect"),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.29] * 3),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def textbook_network(width: int, k: int, dropout: float) -> nn.Sequential:
    """The 13 layers from torch's own modules. It shares no code with `plain_network`."""
    layers: list[nn.Module] = []
    for block in range(1, 14):
        inputs, stride = 3 if block == 1 else width, 2 if block in (6, 10) else 1
        layers += [
            nn.Conv2d(inputs, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width, eps=1e-3, affine=False),
            nn.ReLU(inplace=True) if block == 1 or k == width else _PartialReLU(k),
        ]
        layers += [nn.Dropout(dropout)] if block % 2 and block > 1 else []
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10, bias=False)
    return nn.Sequential(*layers, *head)


def _plain_epochs(
    settings: PlainSettings, images: ImageSet, device: torch.device, workers: int
) -> Iterator[float]:
    network = textbook_network(settings.width, settings.k, 0.4).to(device)
    optimiser = torch.optim.SGD(
        network.parameters(), settings.learning_rate or 0, 0.9, weight_decay=2e-4
    )
    return _loader_epochs(network, optimiser, _Pictures(images), BATCH_SIZE, workers)


def _loader_epochs(
    network: nn.Module, optimiser: torch.optim.Optimizer, data: Dataset, size: int, workers: int
) -> Iterator[float]:
    device = next(network.parameters()).device
    loader = DataLoader(
        data,
        size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
    )
    while True:
        for inputs, labels in loader:
            logits = network(inputs.to(device, non_blocking=True))
            loss = nn.functional.cross_entropy(logits, labels.to(device, non_blocking=True))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        yield loss.item()


def _same_gradients(settings: PlainSettings, device: torch.device, *_: object) -> bool:
    """The timed runs draw different random numbers, so compare one step that draws none."""
    torch.manual_seed(0)
    ours = plain_network(3, 10, settings.width, settings.k)
    theirs = textbook_network(settings.width, settings.k, 0.0)
    nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(ours.parameters()), theirs.parameters()
    )
    inputs, labels = torch.randn(8, 3, 32, 32), torch.randint(10, (8,))
    gradients = []
    for network, place in ((ours.to(device), device), (theirs, CPU)):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            nn.functional.cross_entropy(network(inputs.to(place)), labels.to(place)).backward()
        gradients.append(torch.cat([w.grad.flatten().cpu() for w in network.parameters()]))  # type: ignore[union-attr]
    # A ReLU input within rounding of zero may fall on either side.
    return bool((gradients[0] - gradients[1]).norm() <= 0.02 * gradients[1].norm())
