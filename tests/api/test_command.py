"""`layerscope probe`, and the functions that it shares with the pipeline."""

import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import layerscope
from layerscope import LayerscopeError
from layerscope.cli import app
from tests.datasets.test_sources import save

MODELS = """
from torch import nn
from torchvision import transforms

def plain():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3))

def resizing():
    return plain(), transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])

def grey():
    return nn.Conv2d(1, 2, 1)
"""
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), dtype=np.uint8)
LABELS = np.array(["cat", "dog"] * 20)


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_models.py").write_text(MODELS)
    np.savez("pets.npz", images=PIXELS, labels=LABELS)
    for row, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        save(Image.fromarray(pixels).resize((8 + row, 8)), tmp_path / "pets" / label / f"{row}.png")
    yield
    sys.modules.pop("own_models", None)


def run(arguments):
    words = ["probe", "--out", "out", *arguments.split()]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


@pytest.mark.parametrize("model", ["own_models:resizing", "own_models.py:plain --size 8"])
def test_a_folder_of_mixed_sizes(model, tmp_path):
    printed = run(f"--model {model} --data pets --probes boundary --baseline")
    assert "32 training and 8 test rows" in printed
    assert "no test split" in printed
    samples = pd.read_csv("out/samples.csv")
    assert len(set(samples["source"])) == 40
    for sample in samples.itertuples():
        assert (tmp_path / sample.source).parent.name == sample.label
    assert "data:image/png" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_folder_here_comes_before_the_built_in_set_of_its_name(tmp_path):
    (tmp_path / "pets").rename("mnist5k")
    assert "32 training" in run("--model own_models:resizing --data mnist5k --probes knn")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give either"),
        ("--features f.npz --model a:b", "Give either"),
        ("--features f.npz --pool cls", "--pool needs --model"),
        ("--model own_models:plain --data pets", r"differ in size: pets.*\.png"),
        ("--model own_models:grey --data pets.npz", r"fails on a batch of shape \(32, 3, 8, 8\)"),
        ("--model own_models:plain --data pets.npz --layers 0,9", "no layer '9'"),
    ],
)
def test_bad_arguments(arguments, message, tmp_path):
    with pytest.raises(LayerscopeError, match=message):
        run(arguments)
    assert not (tmp_path / "out").exists()


@pytest.fixture
def client(tmp_path):
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path.as_posix()}/mlflow.db")
    yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


def test_profiles_reach_mlflow(client):
    run("--model own_models:plain --data pets.npz --probes knn --track --name mine")
    (tracked,) = client.search_runs(["0"])
    assert (tracked.info.run_name, tracked.data.params["dataset"]) == ("mine", "pets")
    saved = pd.read_csv("out/metrics.csv").query("metric == 'nn_accuracy'")
    assert tracked.data.metrics["nn_accuracy"] == saved["value"].iloc[-1]

    layers = {"a[0]=@": PIXELS.reshape(40, -1)}
    profile = layerscope.probe_arrays(layers, LABELS, layers, LABELS, probes=["knn"])
    with mlflow.start_run() as training:
        child = client.get_run(profile.log_to_mlflow(step=3))
    assert child.data.tags["mlflow.parentRunId"] == training.info.run_id


def test_help_imports_nothing_heavy():
    script = "import sys, layerscope.cli; print(*{'numpy', 'torch', 'mlflow'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
