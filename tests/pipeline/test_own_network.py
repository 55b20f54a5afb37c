"""The tutorial of docs/own-network.md, followed as written, and what its project then allows."""

import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from ruamel.yaml import YAML
from safetensors.torch import save_file

import layerscope
from layerscope.history import read_history
from tests.projects import TO_PROBES, Project, made_once, write_folders

PAGE = (Path(__file__).parents[2] / "docs/own-network.md").read_text()
TRIAL = "mine/hidden=16-activation=relu-seed0"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def follow_the_tutorial(home):
    write_folders(home / "photos/leaves", 240)
    start, run = blocks("sh")
    Project(home, HOME=str(home)).run("sh", "-ec", start)
    project = Project(home / "leaves")
    (project.folder / "nets.py").write_text(blocks("python")[0] + "\n\n" + blocks("python")[2])
    for section, content in YAML().load(blocks("yaml")[0]).items():
        project.edit(section, content)
    # All seven default probes, 16 times over, would take too long.
    project.edit("probes", {"custom": ["linear"], "maps": False})
    project.run("sh", "-ec", run)


@pytest.fixture(scope="session")
def tutorial(tmp_path_factory, worker_id):
    return Project(
        made_once("tutorial", follow_the_tutorial, tmp_path_factory, worker_id) / "leaves"
    )


@pytest.fixture
def project(tutorial, tmp_path):
    """A copy with one cell of the grid."""
    project = Project(shutil.copytree(tutorial.folder, tmp_path / "copy"))
    project.edit("sweeps.mine.grid", {"hidden": [16], "activation": ["relu"]})
    return project


def trials(project):
    listed = project.json("results/sweep/index.json")["trials"]
    return {
        t["name"]: t | project.json(f"results/sweep/{t['fingerprint']}/outcome.json")
        for t in listed
    }


def epochs_of(project, name=TRIAL):
    probed = project.json("results/probes/index.json")["of_trial"][
        trials(project)[name]["fingerprint"]
    ]
    return read_history(project.folder / "results/probes" / probed / "epochs.csv")


def test_the_tutorial_ends_in_a_swept_tracked_and_reported_study(tutorial):
    tutorial.check_views()
    runs = pd.read_csv(tutorial.folder / "reports/runs.csv", index_col="run")
    cells = sorted(zip(runs["hidden"], runs["activation"], strict=True))
    assert cells == [(16, "gelu"), (16, "relu"), (32, "gelu"), (32, "relu")]
    assert runs["test_accuracy"].max() > 0.6  # chance is 1/3
    assert tutorial.trial_runs()[TRIAL].data.params["activation"] == "relu"
    (study,) = tutorial.studies().values()
    assert study.best_value == pytest.approx(runs["validation_accuracy"].max())
    assert len(blocks("python")[0].splitlines()) <= 15

    with tutorial.as_current_folder():
        exec(blocks("python")[1], loaded := {})
    features = layerscope.load_features(TRIAL, tutorial.folder)
    last = epochs_of(tutorial).query("step == 5 and metric == 'linear_accuracy'")
    expected = layerscope.probe_arrays(*features, probes="linear").curve("linear_accuracy")
    assert dict(zip(last["layer"], last["value"], strict=True)) == dict(expected)
    logits = loaded["network"][-1](torch.tensor(list(features.test.values())[-2]))
    right = logits.argmax(1).numpy() == features.test_labels.view("int32") - ord("a")
    assert right.mean() == runs.loc[TRIAL, "test_accuracy"]


def test_other_epochs_retrain_as_little_as_they_can(project, tutorial):
    before = epochs_of(tutorial)
    project.edit("sweeps.mine.probe_epochs", [0, 5])
    assert not re.search("Training|Replaying|Probing", project.inline(*TO_PROBES))
    assert set(epochs_of(project)["step"]) == {0, 5}

    project.edit("sweeps.mine.probe_epochs", [0, 1, 2, 5])
    said = project.inline(*TO_PROBES)
    assert re.findall(r"Training \d|Replaying \d|another course|at epoch \d", said) == [
        "Replaying 1",
        "at epoch 2",
    ]
    assert trials(project)[TRIAL] == trials(tutorial)[TRIAL]
    after = epochs_of(project)
    pd.testing.assert_frame_equal(after[after["step"] != 2].reset_index(drop=True), before)

    # The same epoch, where it was asked for from the start.
    snapshot = project.json("results/sweep/index.json")["epochs"][
        trials(project)[TRIAL]["fingerprint"]
    ]["2"]
    replayed = (project.folder / "results/sweep" / snapshot / "weights.safetensors").read_bytes()
    for folder in ("results/sweep", ".layerscope/store/sweep"):
        shutil.rmtree(project.folder / folder)
    assert "Replaying" not in project.inline("sweep")
    assert (
        project.folder / "results/sweep" / snapshot / "weights.safetensors"
    ).read_bytes() == replayed


NETS = """
import json, os, safetensors.torch, torch


class Net(torch.nn.Linear):
    def forward(self, x):
        if self.training and self.steps == self.fails_at:
            raise ValueError(f"gave up in {__file__}")
        self.steps += self.training
        return super().forward(x.mean((2, 3))) * self.scale * float(os.environ.get("NOISE", 1))

def build(classes, kind="plain", fails_at=None):
    net = Net(1, classes)
    net.scale, net.steps, net.fails_at = 1, 0, fails_at
    if kind == "late":
        from late import SCALE
        net.scale = SCALE * json.load(open("config.json"))
    if kind == "started":
        net.load_state_dict(safetensors.torch.load_file("start.safetensors"))
    return net
"""


def with_nets(project, **sweep):
    (project.folder / "nets.py").write_text(NETS)
    project.edit("sweeps.mine", {"model": "nets:build", "data": "leaves", "epochs": 3} | sweep)


def test_a_trial_is_stale_when_anything_that_made_it_changes(project):
    def start_from(value):
        state = {"weight": torch.full((3, 1), value), "bias": torch.zeros(3)}
        save_file(state, project.folder / "start.safetensors")

    def trained():
        return re.findall(r"kind=(\w+)-seed0: test", project.inline("check", "data", "sweep"))

    with_nets(project, grid={"kind": ["late", "started"]})
    (project.folder / "late.py").write_text("SCALE = 1")
    (project.folder / "config.json").write_text("1")
    start_from(1.0)
    assert trained() == ["late", "started"]
    (project.folder / "late.py").write_text("SCALE = 20")
    with pytest.raises(
        layerscope.LayerscopeError, match=r"late\.py has changed since mine/kind=late"
    ):
        layerscope.load_network("mine/kind=late-seed0", project.folder)
    assert trained() == ["late"]
    start_from(2.0)
    (project.folder / "notes.py").write_text("# Nothing imports this.")
    assert trained() == ["started"]

    # A colleague who lacks a file keeps the trial, and a file that changes under a run stops it.
    (project.folder / "start.safetensors").unlink()
    (project.folder / "config.json").write_text("3")
    assert "Its stored trials are used" in project.inline("check")
    (project.folder / "config.json").write_text("4")
    with pytest.raises(layerscope.LayerscopeError, match=r"config\.json has changed since the run"):
        project.inline("sweep")


def test_an_experiments_copy_gets_the_ignored_files_that_the_network_reads(project, tmp_path):
    with_nets(project, kind="late")
    (project.folder / "late.py").write_text("SCALE = 1")
    real = shutil.copytree(project.folder, tmp_path / "real")
    (real / "config.json").write_text("5")
    project.variables["DVC_ROOT"] = str(real)
    project.inline("check", "data", "sweep")
    assert trials(project)["mine/seed0"]["status"] == "complete"

    # A module of the same name, from another project, is not taken for this one's.
    (real / "late.py").write_text("SCALE = 100")
    with project.as_current_folder():
        sys.path.insert(0, str(real))
        assert __import__("late").SCALE == 100
        assert layerscope.load_network("mine/seed0").scale == 5


def test_a_trial_that_raises_fails_alone_and_keeps_its_traceback(project):
    with_nets(project, grid={"fails_at": [None, 6]})
    project.inline("check", "data", "sweep")
    complete, failed = trials(project).values()
    assert (complete["status"], failed["status"]) == ("complete", "failed")
    assert failed["reason"].endswith("ValueError in nets.py, line 8: gave up in nets.py")
    assert 'File "nets.py", line 8, in forward' in failed["traceback"]
    assert not re.search(r'"/|[ ]/', failed["traceback"])
    assert len(failed["curves"]["train_loss"]) == 2


def test_a_replay_that_takes_another_course_replaces_the_trial(project):
    with_nets(project, probe_epochs=[1])
    project.inline("check", "data", "sweep")
    (first,), before = trials(project).values(), project.json("results/sweep/index.json")["epochs"]
    project.variables["NOISE"] = "2"
    project.edit("sweeps.mine.probe_epochs", [1, 2])
    assert "another course" in project.inline("sweep")
    (second,), after = trials(project).values(), project.json("results/sweep/index.json")["epochs"]
    assert (second["status"], second["weights"] == first["weights"]) == ("complete", False)
    assert list(*after.values()) == ["1", "2"]
    assert before[first["fingerprint"]]["1"] != after[first["fingerprint"]]["1"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("grid.hiden", [8], "'hiden' is neither a key of a sweep nor .* Did you mean 'hidden'"),
        ("model", "nets:biuld", "nets has no function 'biuld'"),
        ("channels", 3, r"raised RuntimeError|fails on a batch"),
        ("probe", {"layers": ["blokcs"]}, "no layer 'blokcs'"),
        ("probe_epochs", [6], "has 6, and training ends after 5"),
        ("objective", "validation_r2", "Its score is validation_accuracy"),
    ],
)
def test_a_mistake_stops_the_run_before_any_training(project, key, value, message):
    project.edit(f"sweeps.mine.{key}", value)
    with pytest.raises(layerscope.LayerscopeError, match=f"(?s)mine.*({message})"):
        project.inline("check")


def test_tpe_searches_the_arguments_of_the_network_and_of_the_loop(project):
    sweeps = YAML().load(blocks("yaml")[1])["sweeps"]
    sweeps["search"] |= {"epochs": 3, "objective": "train_loss"}
    sweeps["search"]["tpe"]["trials"] = 3
    sweeps["search"]["tpe"]["space"]["hidden"] = {"low": 2, "high": 6}
    project.edit("sweeps", sweeps)
    project.inline("check", "data", "sweep")
    found = trials(project).values()
    assert {type(t["params"]["hidden"]) for t in found} == {int}
    assert len({t["params"]["momentum"] for t in found}) == 3
    study = project.studies()[project.json("results/sweep/index.json")["studies"]["search"]["name"]]
    assert study.best_value == min(t["scores"]["train_loss"] for t in found)
