"""docs/tutorials.md, followed as written, with tiny models in folders that have the hub's names."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from typer.testing import CliRunner

from layerscope import Profile
from layerscope.cli import app
from layerscope.pipeline.presets import preset_text
from tests import hub

PAGE = (Path(__file__).parents[1] / "docs/tutorials.md").read_text()


def follow(*titles):
    """Run the sections' commands and code in turn, and return the code's variables."""
    variables = {}
    for title in titles:
        section = PAGE.split(f"## {title}\n")[1].split("\n## ")[0]
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", section, re.S | re.M):
            if language == "python":
                exec(code, variables)
                continue
            for command, *words in map(shlex.split, code.splitlines()):
                if command == "layerscope":
                    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    return variables


def test_a_backbones_layer_classifies_new_images_and_a_misfiled_one_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.image_model(tmp_path / "facebook/dinov2-small")
    random, colours = np.random.default_rng(0), {"red": (150, 0, 0), "blue": (0, 0, 150)}

    def save(name, colour):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(100, size=(16, 16, 3)) + colours[colour]
        Image.fromarray(pixels.astype(np.uint8)).save(name)

    for colour in colours:
        save(f"{colour}.png", colour)
        for row in range(50):
            save(f"photos/{colour}/{row}.png", colour)
    save("photos/red/misfiled.png", "blue")
    Path("new.csv").write_text("image\nblue.png\nred.png\n")

    found = follow("Choose a backbone's layer", "Find wrong labels")
    predicted = found["profile"].estimator().predict(found["features"][found["layer"]])
    assert list(predicted) == ["blue", "red"]
    assert [Path(source).name for source in found["suspects"]["source"]] == ["misfiled.png"]


def test_a_language_model_is_probed_beside_its_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.text_model(tmp_path / "distilbert/distilgpt2")
    texts = [(f"Is it {row}{end}", end) for row in range(14) for end in "?!"]
    pd.DataFrame(texts, columns=["text", "label"]).to_csv("texts.csv", index=False)
    follow("Probe a language model")
    profile = Profile.load("language")
    assert (profile.params["pool"], profile.classes) == ("last", ["!", "?"])
    assert profile.untrained.has("linear_accuracy")


def test_the_papers_project_is_the_quick_preset(tmp_path, monkeypatch):
    """Its `dvc repro` takes minutes, so tests/pipeline/test_repro.py runs a smaller one."""
    monkeypatch.chdir(tmp_path)
    follow("Replicate the papers")
    assert Path("papers/params.yaml").read_text() == preset_text("quick")
