"""The user's own model and images in the pipeline."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import layerscope
from tests.projects import stripes, write_folders
from tests.servers import HOST, free_port, mlflow_server

MODEL = "from torch import nn\ndef build():\n    return nn.Conv2d(1, 4, 1)\n"


@pytest.fixture
def project(project):
    (project.folder / "mine.py").write_text(MODEL)
    torch.save(torch.nn.Conv2d(1, 4, 1).state_dict(), project.folder / "mine.pt")
    write_folders(project.folder / "scans")
    project.edit("data.scans", {"path": "scans"})
    model = {"model": "mine:build", "weights": "mine.pt", "data": "scans"}
    project.edit("models", {"<mine>": model})
    return project


def test_a_mistyped_model_stops_the_run_before_any_training(project):
    project.edit("models.<mine>.model", "mine:biuld")
    project.edit("sweeps.tiny.seed", 1)
    output = project.repro(succeeds=False)
    assert "models.<mine>: mine has no function 'biuld'. Did you mean 'build'?" in output
    assert "Training" not in output


def test_samples_name_the_users_files_which_reach_a_server_only_on_request(project, tmp_path):
    project.edit("studies", [])
    project.edit("models.<mine>.model", f"{project.folder}/mine.py:build")
    project.inline()
    page = (project.folder / "reports/report.html").read_text()
    assert ("&lt;mine&gt;" in page, "<mine>" in page, "private-" in page) == (True, False, True)
    assert "no test split" in page
    (probed,) = project.folder.glob("results/probes/*/samples.csv")
    samples = pd.read_csv(probed)
    files = sorted(
        str(p.relative_to(project.folder / "scans")) for p in project.folder.glob("scans/*/*")
    )
    assert list(samples["source"]) == [files[index] for index in samples["index"]]
    assert list(samples["label"]) == [source[0] for source in samples["source"]]
    thumbnails = list(probed.parent.rglob("*.png"))
    assert thumbnails
    for thumbnail in thumbnails:
        original = project.folder / "scans" / files[int(thumbnail.stem)]
        assert Image.open(thumbnail).tobytes() == Image.open(original).tobytes()

    # As for a colleague who has only pulled.
    (project.folder / "mine.pt").unlink()
    port, stored = free_port(), tmp_path / "artifacts"
    project.variables |= {
        "MLFLOW_TRACKING_URI": f"http://{HOST}:{port}",
        "MLFLOW_EXPERIMENT_NAME": "team",
    }
    database = shutil.copy(project.folder / "mlflow.db", tmp_path)
    with mlflow_server(f"sqlite:///{database}", tmp_path, port):
        assert "Its stored features are used" in project.inline()
        assert len(list(stored.rglob("report.html"))) == 2
        for file in stored.rglob("*.*"):
            assert file.suffix not in (".png", ".jpg")
            assert file.name != "texts.json"
            assert b"private-" not in file.read_bytes()
        project.edit("probes", {"upload_images": True})
        project.inline("track")
    assert len(list(stored.rglob("*.png"))) == len(thumbnails)
    sent = [Path(database), *stored.rglob("*.*")]
    assert not [file for file in sent if f"{project.folder}/mine".encode() in file.read_bytes()]
    assert str(tmp_path) not in page


NETS = """
import json, os, safetensors.torch, torch
from parts.blocks import block

class Net(torch.nn.Sequential):
    def forward(self, x):
        from parts.late import SHIFT
        return super().forward(x * self.scale + SHIFT + float(os.environ.get("NOISE", 0)))

def build():
    net = Net(block())
    net[0].load_state_dict(safetensors.torch.load_file("best.safetensors"))
    net.scale = json.load(open("config.json"))["scale"]
    return net
"""
BLOCKS = "import torch\ndef block():\n    return torch.nn.Conv2d(1, 1, 1, stride={})\n"


@pytest.fixture
def assembled(project):
    """A model that is made of five files, beside another that shares one of them."""
    folder = project.folder
    (folder / "parts").mkdir()
    (folder / "nets.py").write_text(NETS)
    (folder / "parts/blocks.py").write_text(BLOCKS.format(1))
    (folder / "parts/late.py").write_text("SHIFT = 0\n")
    (folder / "config.json").write_text('{"scale": 1}')
    save_weight(folder, 1.0)
    project.edit("studies", [])
    project.edit("probes", {"models": ["knn"]})
    names = {"other": "parts.blocks:block", "net": "nets:build"}
    project.edit(
        "models", {name: {"model": spec, "data": "stripes"} for name, spec in names.items()}
    )
    return project


def save_weight(folder, value):
    state = {"weight": torch.full((1, 1, 1, 1), value), "bias": torch.zeros(1)}
    save_file(state, folder / "best.safetensors")


def stored_features(project):
    (rows,) = layerscope.load_features("models/net", project.folder).test.values()
    return rows[:, 0]


def test_a_model_is_stale_when_anything_that_made_it_changes(assembled):
    folder, pixels = assembled.folder, stripes(60, 100)[0] / 255

    def probed_again():
        said = assembled.inline("check", "data", "sweep", "train", "features", "probes")
        return re.findall(r"Probing models/(\w+)", said)

    assert probed_again() == ["other", "net"]
    (folder / "analysis.py").write_text("# Nothing imports this.")
    assert probed_again() == []
    save_weight(folder, 2.0)
    assert probed_again() == ["net"]
    (folder / "config.json").write_text('{"scale": 30}')
    assert probed_again() == ["net"]
    (folder / "parts/late.py").write_text("SHIFT = 0.5\n")
    assert probed_again() == ["net"]
    (folder / "parts/blocks.py").write_text(BLOCKS.format("(2, 2)"))
    assert probed_again() == ["other", "net"]
    expected = 2 * (30 * pixels[:, 0, ::2, ::2] + 0.5).mean((1, 2))
    assert stored_features(assembled) == pytest.approx(expected, rel=1e-5)
    for provenance in folder.glob("results/features/*/provenance.json"):
        assert f"torch {torch.__version__}" in provenance.read_text()

    # A colleague without the checkpoint gets the stored features, but not for other code.
    (folder / "best.safetensors").unlink()
    assert probed_again() == []
    (folder / "parts/late.py").write_text("SHIFT = 1\n")
    assert "The run goes on without it" in assembled.inline("check")


def test_force_recomputes_a_model_whose_change_cannot_be_seen(assembled):
    assembled.inline("check", "data", "sweep", "train", "features")
    before = stored_features(assembled)
    assembled.variables["NOISE"] = "1"
    assembled.repro("--force", "--single-item", "features")
    assert stored_features(assembled) == pytest.approx(before + 1)


SHARING = """
import config, torch
torch.library.define("mine::op", "(Tensor x) -> Tensor")
net = torch.nn.Conv2d(1, config.WIDTH, 1)

def wide():
    config.WIDTH *= 2
    return torch.nn.Conv2d(1, config.WIDTH, 1)
"""


def test_no_model_sees_what_another_left_behind(project):
    for folder, width in {"a": 3, "b": 5}.items():
        (project.folder / folder).mkdir()
        (project.folder / folder / "config.py").write_text(f"WIDTH = {width}")
        (project.folder / folder / "net.py").write_text(SHARING)
    specs = {"wide": "a/net.py:wide", "b": "b/net.py:net", "a": "a/net.py:net"}
    project.edit("studies", [])
    project.edit("models", {name: {"model": s, "data": "stripes"} for name, s in specs.items()})
    project.inline("check", "data", "sweep", "train", "features")
    stored = (layerscope.load_features(f"models/{name}", project.folder) for name in specs)
    assert [rows.shape[1] for each in stored for rows in each.test.values()] == [6, 5, 3]
    before = project.json("results/stamps/features.json")
    project.inline("check")
    assert project.json("results/stamps/features.json") == before


def test_weights_that_change_during_a_run_are_not_stored_as_the_old_ones(assembled):
    assembled.inline("check", "data", "sweep", "train")
    save_weight(assembled.folder, 2.0)
    with pytest.raises(layerscope.LayerscopeError, match="models/net has changed since the run"):
        assembled.inline("features")


def test_a_temporary_copy_that_lacks_a_new_checkpoint_is_refused(assembled, tmp_path):
    assembled.inline("check", "data", "sweep", "train", "features")
    real = shutil.copytree(assembled.folder, tmp_path / "real")
    (assembled.folder / "best.safetensors").unlink()
    assembled.variables["DVC_ROOT"] = str(real)
    assert "Its stored features are used" in assembled.inline("check")
    save_weight(real, 2.0)
    with pytest.raises(layerscope.LayerscopeError, match="lacks the files that git ignores"):
        assembled.inline("check")


def test_a_colleague_keeps_a_model_whatever_its_builder_says_of_a_missing_file(project):
    builder = "def last():\n    net = build()\n    net.load_state_dict(load(glob('*.pt')[-1]))\n"
    imports = "from glob import glob\nfrom torch import load\n"
    (project.folder / "mine.py").write_text(f"{imports}{MODEL}{builder}    return net\n")
    project.edit("studies", [])
    project.edit("models", {"net": {"model": "mine:last", "data": "stripes"}})
    project.inline("check", "data", "sweep", "train", "features")
    (project.folder / "mine.pt").unlink()
    assert re.search("IndexError.*Its stored features are used", project.inline("check"))
    for index in ("data/prepared/index.json", "results/features/index.json"):
        (project.folder / index).write_text('{"for')
    assert "The run goes on without it" in project.inline("check")


def test_an_option_reaches_its_stage_from_either_section(project):
    def stamps():
        project.inline("check")
        return [project.json(f"results/stamps/{stage}.json") for stage in ("features", "probes")]

    first = stamps()
    project.edit("models.<mine>.probes", ["knn"])
    second = stamps()
    assert (first[0] == second[0], first[1] == second[1]) == (True, False)
    project.edit("probes", {"max_rows": 30})
    assert stamps()[0] != second[0]


LATE_PROBE = """
from layerscope.probes import Probe, Value

class Late(Probe):
    def measure(self, layer):
        from helper import DIVISOR
        yield Value("share", 1 / DIVISOR)
"""


def test_the_report_follows_a_probe_that_changes_raises_and_goes(project):
    def reported(divisor):
        (project.folder / "helper.py").write_text(f"DIVISOR = {divisor}")
        project.inline()
        return pd.read_csv(project.folder / "reports/runs.csv").iloc[0]

    (project.folder / "late.py").write_text(LATE_PROBE)
    project.edit("studies", [])
    project.edit("probes", {"models": ["late:Late"]})
    assert (reported(1)["last_share"], reported(4.0)["last_share"]) == (1, 0.25)
    assert "last_share" not in reported("False")
    page = project.folder / "reports/report.html"
    assert "raised ZeroDivisionError in late.py, line 7" in page.read_text()
    project.edit("probes", {"models": []})
    assert "last_share" not in reported(1)
    assert "ZeroDivisionError" not in page.read_text()


def test_a_broken_model_costs_only_its_own_section(project):
    broken = """
def nan():
    net = build()
    net.weight.data[0] = float("nan")
    return net

def raising():
    raise RuntimeError(f"cannot use {__file__}")

def crashing():
    __import__("os")._exit(9)
"""
    (project.folder / "mine.py").write_text(MODEL + broken)
    names = "nan", "raising", "crashing", "build"
    models = {name: {"model": f"mine:{name}", "data": "stripes"} for name in names}
    project.edit("models", models)
    project.edit("studies", [])
    project.inline()
    runs = pd.read_csv(project.folder / "reports/runs.csv", index_col="run")
    assert list(runs["status"]) == ["failed", "failed", "failed", "complete"]
    assert "NaN" in runs.loc["models/nan", "reason"]
    assert runs.loc["models/raising", "reason"].endswith("in mine.py, line 11: cannot use mine.py.")
    assert "cannot use mine.py" in (project.folder / "reports/report.html").read_text()


def test_following_the_manual_stages_no_images_or_weights(project):
    write_folders(project.folder / "data/unnamed", 3)
    (project.folder / "mine.pt").rename(project.folder / "weights [1].bin")
    project.edit("models.<mine>.weights", "weights [1].bin")
    project.inline("check")
    project.run("git", "add", "--all")
    staged = project.run("git", "diff", "--cached", "--name-only").splitlines()
    assert sorted(staged) == [".gitignore", "mine.py", "params.yaml"]
    project.run("dvc", "add", "data/unnamed")
    assert "data/unnamed.dvc" in project.run("git", "status", "--short", "--untracked-files")


def test_a_hidden_file_changes_nothing(project):
    project.inline("check")
    before = project.json("results/stamps/data.json")
    (project.folder / "scans/a/.DS_Store").write_text("x")
    project.inline("check")
    assert project.json("results/stamps/data.json") == before
