"""The user's own model and images in the pipeline."""

import shutil

import pandas as pd
import pytest
import torch
from PIL import Image

from tests.projects import stripes
from tests.servers import HOST, free_port, mlflow_server

MODEL = "from torch import nn\ndef build():\n    return nn.Conv2d(1, 4, 1)\n"


@pytest.fixture
def project(project):
    (project.folder / "mine.py").write_text(MODEL)
    torch.save(torch.nn.Conv2d(1, 4, 1).state_dict(), project.folder / "mine.pt")
    for number, (pixels, label) in enumerate(zip(*stripes(60), strict=True)):
        (folder := project.folder / "scans" / "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[0]).save(folder / f"private-{number}.png")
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
    project.repro()
    page = (project.folder / "reports/report.html").read_text()
    assert ("&lt;mine&gt;" in page, "<mine>" in page, "private-" in page) == (True, False, True)
    (probed,) = project.folder.glob("results/probes/*/samples.csv")
    samples = pd.read_csv(probed)
    files = sorted(
        str(p.relative_to(project.folder / "scans")) for p in project.folder.glob("scans/*/*")
    )
    assert list(samples["source"]) == [files[index] for index in samples["index"]]
    assert list(samples["label"]) == [source[0] for source in samples["source"]]
    thumbnails = list(probed.parent.glob("*.png"))
    assert thumbnails
    for thumbnail in thumbnails:
        original = project.folder / "scans" / files[int(thumbnail.stem.partition("-")[2])]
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
        project.repro()
        assert len(list(stored.rglob("report.html"))) == 1
        for file in stored.rglob("*.*"):
            assert file.suffix != ".png"
            assert b"private-" not in file.read_bytes()
        project.edit("probes", {"upload_images": True})
        project.stage("track")
    assert len(list(stored.rglob("*.png"))) == len(thumbnails)
