"""`v1-project` was written and run by release 0.1.0. Never rewrite it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import layerscope
from tests.projects import Project, stripes

SAMPLE = Path(__file__).with_name("v1-project")
TRIAL = "grid/K2-k1-seed0"


@pytest.fixture
def upgraded(finished, tmp_path):
    project = Project.create(tmp_path / "project")
    shutil.copytree(SAMPLE, project.folder, dirs_exist_ok=True)
    shutil.copy(finished.folder / "mlflow.db", project.folder)
    return project


def test_nothing_is_trained_or_probed_again(upgraded):
    before = upgraded.results("sweep", "train")
    output = upgraded.repro("probes") + upgraded.inline("track", "report")
    assert "Training" not in output
    assert [line for line in output.splitlines() if "Probing" in line] == [
        "Probing models/mine: knn, collapse, maps"
    ]
    after = upgraded.results("sweep", "train")
    assert {name: after[name] for name in before if "index" not in name}.items() <= before.items()
    assert set(pd.read_csv(upgraded.folder / "reports/runs.csv")["status"]) == {"complete"}
    for stage in ("sweep", "train"):
        old, new = (
            Project(f).json(f"results/{stage}/index.json") for f in (SAMPLE, upgraded.folder)
        )
        # A setting that came later is listed with the value that the old release used.
        later = {"weight_decays": [5e-4]} if stage == "train" else {}
        assert [(t["name"], t["group_key"], t["params"]) for t in new["trials"]] == [
            (t["name"], t["group_key"], t["params"] | later) for t in old["trials"]
        ]
        names = ([plan["name"] for plan in i.get("studies", {}).values()] for i in (new, old))
        assert next(names) == next(names)

    network = layerscope.load_network(TRIAL, upgraded.folder)
    with torch.no_grad():
        last = network[:-1](torch.tensor(stripes(18, 100)[0]) / 255).numpy()
    stored = layerscope.load_features(TRIAL, upgraded.folder).test["layer07"]
    assert stored == pytest.approx(last, abs=1e-5)


def test_a_colleague_without_the_weights_keeps_the_models_features(upgraded):
    (upgraded.folder / "mine.safetensors").unlink()
    upgraded.inline("check", "data", "features")
    old, new = (layerscope.load_features("models/mine", f).test for f in (SAMPLE, upgraded.folder))
    np.testing.assert_array_equal(*old.values(), *new.values())


def test_weights_that_were_damaged_before_the_upgrade_are_not_adopted(upgraded):
    for path in upgraded.folder.glob("results/train/*/weights.safetensors"):
        path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    upgraded.inline("check")
    assert len(upgraded.json("results/stamps/train.json")["damaged"]) == 1
