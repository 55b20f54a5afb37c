"""Getting features out of pretrained models, against a plain forward loop. It needs the hub."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

from layerscope.benchmarks import plain_loops
from layerscope.benchmarks.harness import Contender, Measurement, compare
from layerscope.capture.collating import padded
from layerscope.capture.hub import part_for
from layerscope.capture.loading import load_model
from layerscope.capture.models import extract
from layerscope.capture.tracing import module_names
from layerscope.console import say
from layerscope.datasets.sources import table_at
from layerscope.options import Options

GPT2, WAV2VEC2 = "hf:distilbert/distilgpt2", "hf:facebook/wav2vec2-base-960h"
# The model, the side of its images, how many there are, and the ratio to reach.
IMAGE_JOBS = (
    ("resnet50", 224, 256, 2),
    ("resnet50", 224, 16, 0.9),
    ("resnet50", 448, 64, 0.9),
    ("resnet18", 32, 8192, 0.9),
    ("vit_small_patch16_224", 224, 128, 0.9),
)


def sentences(file: Path | None, count: int) -> list[str]:
    """Without a table of texts, seeded words stand in, with the lengths of written English."""
    if file:
        return np.resize(table_at(file, Options()).inputs, count).tolist()
    random, words = np.random.default_rng(0), (__doc__ or "").split()
    return [" ".join(random.choice(words, 1 + int(n))) for n in random.gamma(6, 3, count)]


def block_names(model: Any) -> list[str]:
    names = {module: name for name, module in module_names(model).items()}
    return [names[block] for block in plain_loops.blocks_of(model)]


def _against_loop(
    work: str, model: Any, data: Any, loop: Callable[[], Any], target: float, **options: Any
) -> list[Measurement]:
    def agree(ours: dict[str, np.ndarray], theirs: list[np.ndarray]) -> bool:
        pairs = zip(block_names(model), theirs, strict=True)
        return all(np.allclose(ours[name], rows, 0, 1e-4 * abs(rows).max()) for name, rows in pairs)

    def ours() -> dict[str, np.ndarray]:
        return extract(model, data, device="cpu", verbose=False, **options)[0]

    say(f"Benchmark: {work}")
    return compare(f"extract: {work}", ours, [Contender("plain loop", loop)], agree, target)


def in_python(texts: Path | None) -> Iterator[Measurement]:
    import timm

    torch.manual_seed(0)
    for name, side, count, target in IMAGE_JOBS:
        # The weights change no image model's speed.
        model = timm.create_model(name).eval()
        images = TensorDataset(torch.randn(count, 3, side, side), torch.arange(count) % 2)
        loop = partial(plain_loops.of_images, model, images)
        yield from _against_loop(
            f"{name}, {count:,} images of {side} px", model, images, loop, target
        )
    model, processor, *_ = load_model(GPT2)
    tokenizer, short = part_for(processor, "text"), sentences(texts, 512)
    long = [" ".join(short[start : start + 4 + start % 13]) for start in range(64)]
    for kind, given, target in (
        ("sentences", short, 2),
        ("sentences", short[:32], 0.9),
        ("paragraphs", long, 0.9),
    ):
        loop = partial(plain_loops.of_texts, model, tokenizer, given)
        work = f"distilgpt2, {len(given)} {kind}"
        yield from _against_loop(work, model, given, loop, target, preprocess=processor)
    model, waves = load_model(WAV2VEC2).network, [torch.randn(16_000 + 1500 * n) for n in range(32)]
    data, loop = (
        padded([{"input_values": w, "attention_mask": w * 0 + 1} for w in waves]),
        partial(plain_loops.of_recordings, model, waves),
    )
    yield from _against_loop("wav2vec2, 32 recordings of 1 to 4 s", model, data, loop, 0.9)
