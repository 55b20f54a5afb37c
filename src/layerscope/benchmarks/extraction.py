"""Getting features out of pretrained models, against a plain forward loop. It needs the hub."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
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
from layerscope.profile import Profile

RESNET = "timm:resnet50.a1_in1k"
GPT2, WAV2VEC2 = "hf:distilbert/distilgpt2", "hf:facebook/wav2vec2-base-960h"
# The model, the side of its images, how many there are, and the ratio to reach.
IMAGE_JOBS = (
    ("resnet50", 224, 256, 2),
    ("resnet50", 224, 16, 0.9),
    ("resnet50", 448, 64, 0.9),
    ("resnet18", 32, 8192, 0.9),
    ("vit_small_patch16_224", 224, 128, 0.9),
)
METRICS = {"knn": "nn_accuracy", "linear": "linear_accuracy"}


def sentences(file: Path | None, count: int) -> list[str]:
    """Without a table of texts, seeded words stand in, with the lengths of written English."""
    if file:
        return np.resize(table_at(file, Options()).inputs, count).tolist()
    random, words = np.random.default_rng(0), (__doc__ or "").split()
    return [" ".join(random.choice(words, 1 + int(n))) for n in random.gamma(6, 3, count)]


def _blocks(model: Any) -> list[str]:
    names = {module: name for name, module in module_names(model).items()}
    return [names[block] for block in plain_loops.blocks_of(model)]


def _against_loop(
    work: str, model: Any, data: Any, loop: Callable[[], Any], target: float
) -> list[Measurement]:
    def agree(ours: dict[str, np.ndarray], theirs: list[np.ndarray]) -> bool:
        pairs = zip(_blocks(model), theirs, strict=True)
        return all(np.allclose(ours[name], rows, 0, 1e-4 * abs(rows).max()) for name, rows in pairs)

    def ours() -> dict[str, np.ndarray]:
        return extract(model, data, device="cpu", verbose=False)[0]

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
        yield from _against_loop(f"distilgpt2, {len(given)} {kind}", model, given, loop, target)
    model, waves = load_model(WAV2VEC2).network, [torch.randn(16_000 + 1500 * n) for n in range(32)]
    data, loop = (
        padded([{"input_values": w, "attention_mask": w * 0 + 1} for w in waves]),
        partial(plain_loops.of_recordings, model, waves),
    )
    yield from _against_loop("wav2vec2, 32 recordings of 1 to 4 s", model, data, loop, 0.9)


def by_command(texts: Path | None, probe: str, target: float) -> Iterator[Measurement]:
    """Both sides start a process, load the model, read the files, and score every block."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for spec, data, what in (
            (RESNET, _image_folder(folder / "images", 1000), "ResNet-50, 1,000 JPEG files"),
            (
                GPT2,
                _text_file(folder / "texts.csv", sentences(texts, 2000)),
                "distilgpt2, 2,000 sentences",
            ),
        ):
            say(f"Benchmark: {what}")
            ours = partial(_command, spec, data, probe, _blocks(load_model(spec).network))
            script = Contender("plain script", partial(_script, spec, data, probe))
            # Two ways to choose C need not choose the same one.
            agree = partial(np.allclose, atol=0.01 if probe == "knn" else 0.05)
            yield from compare(f"probe --probes {probe}: {what}", ours, [script], agree, target)


def _command(spec: str, data: Path, probe: str, layers: list[str]) -> np.ndarray:
    out = data.with_name("out")
    words = ["probe", "--model", spec, "--data", data, "--layers", ",".join(layers), "--out", out]
    _run("layerscope", *words, "--probes", probe, "--no-maps", "--device", "cpu")
    return Profile.load(out, samples=False).values(METRICS[probe])


def _script(spec: str, data: Path, probe: str) -> list[float]:
    return json.loads(_run(plain_loops.__name__, spec, data, probe))


def _run(module: str, *words: Any) -> bytes:
    return subprocess.run(
        [sys.executable, "-m", module, *words], capture_output=True, check=True
    ).stdout


def _image_folder(folder: Path, count: int) -> Path:
    """Each class has a smooth pattern of its own, under a stronger one that is each image's."""
    random = np.random.default_rng(0)
    patterns = random.uniform(0, 127, (5, 6, 8, 3))
    for row in range(count):
        pixels = (patterns[row % 5] + random.uniform(0, 127, (6, 8, 3))).astype(np.uint8)
        file = folder / ("test" if row >= 0.8 * count else "train") / str(row % 5) / f"{row}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((500, 375), Image.Resampling.BICUBIC).save(file)
    return folder


def _text_file(file: Path, texts: list[str]) -> Path:
    """The class is whether a text is long. Its number keeps a repeated text from being a copy."""
    table = pd.DataFrame({"text": [f"{row}. {text}" for row, text in enumerate(texts)]})
    table["label"] = (table["text"].str.len() > table["text"].str.len().median()).astype(int)
    table["split"] = np.where(table.index % 5, "train", "test")
    table.to_csv(file, index=False)
    return file
