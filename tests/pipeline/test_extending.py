"""The manual's recipes for a probe, a network variant and a study, followed as written."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import layerscope
from layerscope.cli import app
from tests.projects import TRAINED

DOCS = Path(__file__).parents[2] / "docs"


def apply(diff, package):
    for name, hunk in re.findall(r"^--- (\S+)\n((?:(?!--- ).*\n)*)", diff, re.MULTILINE):
        lines, file = hunk.splitlines(keepends=True), package / name
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        text = file.read_text() if old else ""
        assert not old or text.count(old) == 1, hunk
        file.write_text(text.replace(old, new) if old else new)


@pytest.mark.slow
def test_a_variant_and_a_study_reach_the_report_and_retrain_nothing_else(project, tmp_path):
    package = shutil.copytree(Path(layerscope.__file__).parent, tmp_path / "edited/layerscope")
    for diff in re.findall(r"```diff\n(.*?)```", (DOCS / "architecture.md").read_text(), re.DOTALL):
        apply(diff, package)
    project.variables["PYTHONPATH"] = str(package.parent)
    project.edit("studies", ["oyallon", "shallow"])
    project.edit("probes", {"oyallon": ["knn"], "maps": False})
    project.edit("sweeps.tiny.cells", [{"stride": 1}])
    project.edit("sweeps.own", {"study": "shallow", "data": "stripes", "grid": {"units": [8, 16]}})
    assert "Training 3 of 5 trials" in project.stage(
        "sweep", "train", "features", "probes", "track", "report", together=True
    )

    runs = pd.read_csv(project.folder / "reports/runs.csv", index_col="run")
    assert runs.loc[[TRAINED[1], "tiny/K4-k4-stride=1-seed0"], "stride"].tolist() == [2, 1]
    features = layerscope.load_features("own/units=8-seed0", project.folder)
    expected = layerscope.probe_arrays(*features, probes="knn").curve("nn_accuracy")["layer1"]
    assert features.train["layer1"].shape == (240, 8)
    assert runs.loc["own/units=8-seed0", "last_nn_accuracy"] == pytest.approx(expected)
    page = (project.folder / "reports/report.html").read_text()
    assert all(text in page for text in (">Stride<", ">Units<", "epochs (stride 1)"))
    assert project.trial_runs()["own/seed0"].data.tags["optuna.study"].startswith("own-")


@pytest.fixture
def project_with_probe(project):
    section = (DOCS / "probes.md").read_text().partition("## Adding a probe")[2]
    (project.folder / "mine.py").write_text(
        re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    )
    (project.folder / "nets.py").write_text(NETS)
    return project


NETS = """
from torch import nn

class Pair(nn.Conv2d):
    def forward(self, x):
        return None, super().forward(x).relu().permute(0, 2, 3, 1).clone()

def build():
    return Pair(1, 5, 3)
"""
OPTIONS = {"pool": "flatten", "layout": "BHWC", "output": 1, "batch_size": 7, "max_rows": 45}
OPTIONS |= {"seed": 3, "svm_c": 2.5, "probes": "mine:Sparsity,svm,boundary"}


def test_the_command_and_the_pipeline_take_the_same_options_and_the_users_probe(project_with_probe):
    project = project_with_probe
    written = OPTIONS | {"probes": OPTIONS["probes"].split(","), "baseline": True}
    project.edit("studies", [])
    project.edit("models", {"net": {"model": "nets:build", "data": "stripes", **written}})
    project.inline()
    (stored,) = project.folder.glob("results/probes/*/profile.json")
    piped = layerscope.Profile.load(stored.parent)

    with project.as_current_folder():
        words = [
            word
            for name, value in OPTIONS.items()
            for word in (f"--{name.replace('_', '-')}", str(value))
        ]
        command = [
            "probe",
            "--model",
            "nets:build",
            "--data",
            "stripes.npz",
            "--out",
            "out",
            "--baseline",
        ]
        printed = CliRunner().invoke(app, command + words, catch_exceptions=False).stdout
    saved = layerscope.Profile.load(project.folder / "out")
    for table in ("table", "samples", "baseline"):
        pd.testing.assert_frame_equal(getattr(saved, table), getattr(piped, table))
    assert (saved.thumbnails, saved.notes, saved.widths) == (piped.thumbnails, piped.notes, [500])

    (rows,) = layerscope.load_features("models/net", project.folder).train.values()
    share = np.mean(rows == 0)
    assert (len(rows), list(saved.curve("zero_share"))) == (45, [share])
    assert re.search(rf"Zeros\n.* {share:.1%}\n", printed)
    page = (project.folder / "reports/report.html").read_text()
    assert all(
        text in page for text in ("<h4>Zeros</h4>", "few units fire", f"<td>{share:.1%}</td>")
    )
    assert pd.read_csv(project.folder / "reports/runs.csv")["last_zero_share"][0] == pytest.approx(
        share
    )
    assert project.trial_runs()["models/net"].data.metrics["zero_share"] == share

    (project.folder / "mine.py").write_text(
        (project.folder / "mine.py").read_text().replace("== 0", "> 0.0")
    )
    assert "Probing models/net: mine:Sparsity\n" in project.inline("check", "probes")
