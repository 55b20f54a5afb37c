"""The time from a command to its report, against a script of hooks and scikit-learn."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from layerscope.benchmarks import plain_loops
from layerscope.benchmarks.extraction import GPT2, block_names, sentences
from layerscope.benchmarks.harness import Contender, Measurement, compare
from layerscope.capture.loading import load_model
from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.profile import Profile

RESNET = "timm:resnet50.a1_in1k"
METRICS = {"linear": "linear_accuracy", "knn": "nn_accuracy", "cosine_knn": "cosine_knn_accuracy"}
# Rounding, and where a solver stops, can move a row that lies on a boundary.
ROWS_THAT_MAY_DIFFER = 2


def by_command(
    images: Path | None, texts: Path | None, probes: str, target: float
) -> Iterator[Measurement]:
    """`images` has the folders train and test. Without it, seeded pictures stand in."""
    if images and not all((images / split).is_dir() for split in ("train", "test")):
        raise LayerscopeError(f"{images} should have the folders train and test.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        images = images or _image_folder(folder / "images", 1000)
        table = _text_file(folder / "texts.csv", sentences(texts, 2000))
        for spec, data, what in (
            (RESNET, images, f"ResNet-50, {len(list(images.glob('*/*/*'))):,} image files"),
            (GPT2, table, "distilgpt2, 2,000 sentences"),
        ):
            say(f"Benchmark: {what}")
            work = f"probe --probes {probes}: {what}"
            yield from against_script(work, spec, data, probes, folder / "out", target)


def against_script(
    work: str, spec: str, data: Path, probes: str, out: Path, target: float
) -> list[Measurement]:
    """Both sides start a process, load the model, read the files, and score every block."""
    layers = ",".join(block_names(load_model(spec).network))
    words = ["--model", spec, "--data", data, "--layers", layers, "--probes", probes, "--out", out]
    # C is fixed, since two ways to choose it would not give the same numbers.
    words += ["--linear-c", "1", "--no-maps", "--device", "cpu"]

    def agree(_: bytes, printed: bytes) -> bool:
        profile = Profile.load(out, samples=False)
        gaps = [profile.values(METRICS[name]) - row for name, row in json.loads(printed).items()]
        return round(np.abs(gaps).max() * profile.test_rows) <= ROWS_THAT_MAY_DIFFER

    script = Contender("plain script", partial(_run, plain_loops.__name__, spec, data, probes))
    return compare(work, partial(_run, "layerscope", "probe", *words), [script], agree, target)


def _run(module: str, *words: Any) -> bytes:
    done = subprocess.run([sys.executable, "-m", module, *words], capture_output=True, check=False)
    if done.returncode:
        raise LayerscopeError(f"{module} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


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
