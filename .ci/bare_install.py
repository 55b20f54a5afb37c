"""Checks of a bare install at the lowest versions. `.ci/lowest` runs them in an empty folder."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import layerscope

MOST_PACKAGES = 55
CUDA_PACKAGES = re.compile(r"nvidia-.*|cuda-.*|triton")
ONLY_IN_EXTRAS = {"dvc", "mlflow", "mlxtend", "optuna", "pydantic", "ruamel-yaml", "torchvision"}
PROBES = "boundary cka collapse contraction cosine_knn depth dimension knn kpca linear svm"
NETWORK = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3))
"""


def command(*arguments: str, succeeds: bool = True) -> str:
    program = Path(sys.executable).with_name("layerscope")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


def check_packages() -> None:
    names = {re.sub(r"[._]", "-", package.name.lower()) for package in metadata.distributions()}
    counted = {name for name in names if not CUDA_PACKAGES.fullmatch(name)}
    print(f"{len(counted)} packages, and {len(names - counted)} for CUDA")
    assert len(counted) <= MOST_PACKAGES, sorted(counted)
    assert not names & ONLY_IN_EXTRAS, names & ONLY_IN_EXTRAS


def check_that_each_bound_is_installed() -> None:
    for requirement in metadata.requires("layerscope") or []:
        if ";" not in requirement:
            name, bound = re.match(r"([\w-]+).*>=([\d.]+)", requirement).groups()
            installed = metadata.version(name)
            assert re.fullmatch(rf"{bound}(\.0)*", installed), f"{requirement} gave {installed}"


def check_help() -> None:
    assert "probe" in command("--help")
    assert "max-rows" in re.sub(r"\x1b\[[\d;]*m", "", command("probe", "--help"))


def check_every_probe() -> None:
    """The first layer keeps three distant clusters apart, and the second drops them."""
    torch.manual_seed(0)
    labels = torch.arange(300) % 3
    points = torch.randn(300, 6) + 20 * torch.eye(6)[labels]
    model = nn.Sequential(nn.Linear(6, 6, bias=False), nn.Linear(6, 3, bias=False))
    model.load_state_dict({"0.weight": torch.eye(6), "1.weight": torch.eye(6)[3:]})
    train, test = (TensorDataset(points[rows], labels[rows]) for rows in np.s_[:210, 210:])
    profile = layerscope.probe(model, train, test, layers=["0", "1"], probes=PROBES.split())

    for name in ("nn", "cosine_knn", "linear", "svm"):
        kept, dropped = profile.curve(f"{name}_accuracy")
        assert dropped < 0.5 < 0.95 < kept, (name, kept, dropped)
    for metric, x in (("kpca_test_error", 16), ("local_support_vectors", 1), ("nc1", None)):
        kept, dropped = profile.curve(metric, x)
        assert kept < dropped / 10, (metric, kept, dropped)
    assert 2.3 < profile.curve("twonn_dimension")["1"] < 3.7
    assert profile.curve("nn_accuracy")["1"] == nearest_neighbour_accuracy(points[:, 3:], labels)

    profile.save("saved")
    np.testing.assert_allclose(pd.read_csv("saved/metrics.csv")["value"], profile.table["value"])
    assert len(pd.read_csv("saved/samples.csv")) == len(profile.samples) > 0
    assert "<svg" in Path("saved/report.html").read_text(encoding="utf-8")
    mapped = profile.map("0").groupby("label")[["x", "y"]]
    assert mapped.std().max(axis=None) < mapped.mean().std().max() / 2
    layerscope.report([profile], "report")
    assert Image.open("report/figures/map-profile.png").width > 500
    assert Path("report/figures/map-profile.pdf").read_bytes().startswith(b"%PDF")


def nearest_neighbour_accuracy(points: torch.Tensor, labels: torch.Tensor) -> float:
    scaled = (points / points[:210].std(0)).double()
    nearest = torch.cdist(scaled[210:], scaled[:210]).argmin(1)
    return int((labels[nearest] == labels[210:]).sum()) / 90


def check_the_command_on_images() -> None:
    random = np.random.default_rng(0)
    for channel, colour in enumerate(("red", "green", "blue")):
        Path("images", colour).mkdir(parents=True)
        for number in range(20):
            pixels = random.integers(50, size=(12, 12, 3)) + 200 * (np.arange(3) == channel)
            Image.fromarray(pixels.astype(np.uint8)).save(f"images/{colour}/{number}.png")
    Path("network.py").write_text(NETWORK)
    printed = command("probe", "--model", "network:build", "--data", "images", "--out", "out")
    assert "48 training and 12 test rows, 3 classes" in printed, printed
    metrics = pd.read_csv("out/metrics.csv")
    assert set(metrics.query("metric == 'nn_accuracy'")["value"]) == {1.0}


def check_the_advice_for_a_missing_extra() -> None:
    printed = command("init", "project", succeeds=False)
    assert re.fullmatch(r'error: .* "layerscope\[pipeline\]"\n', printed), printed


if __name__ == "__main__":
    check_packages()
    check_that_each_bound_is_installed()
    check_help()
    check_every_probe()
    check_the_command_on_images()
    check_the_advice_for_a_missing_extra()
    print("The bare install works at its lowest versions.")
