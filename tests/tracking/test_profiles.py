import os
import shutil
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pytest

import layerscope
from layerscope.errors import without_credentials
from layerscope.tracking.client import connect, experiment_id
from layerscope.tracking.dashboards import opening_experiment
from layerscope.tracking.location import resolve_uri, sqlite_uri
from layerscope.tracking.reading import fetch_runs
from tests.projects import Project
from tests.servers import HOST, free_port, mlflow_server, wait_for

ODD_LAYERS = ["=SUM(A1)", "blocks[0]@a+b, 50%", "<b>été</b>"]


@pytest.fixture(scope="module")
def profile():
    labels = np.arange(90) % 3
    noise = np.random.default_rng(0).normal(size=(90, 4))
    layers = {name: noise + n * labels[:, None] for n, name in enumerate(ODD_LAYERS)}
    train, test = ({k: v[rows] for k, v in layers.items()} for rows in (np.s_[:60], np.s_[60:]))
    profile = layerscope.probe_arrays(train, labels[:60], test, labels[60:])
    profile.samples["source"] = "private/scan.png"
    profile.thumbnails = {"train/3": b"pixels"}
    return profile


@pytest.fixture
def uri(finished, tmp_path, monkeypatch):
    """An existing database, since making one takes seconds. Artifacts go to the test's folder."""
    shutil.copy(finished.folder / "mlflow.db", tmp_path)
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(uri := f"sqlite:///{tmp_path}/mlflow.db")
    mlflow.create_experiment("mine", str(tmp_path / "artifacts"))
    mlflow.set_experiment("mine")
    yield uri
    # MLflow keeps the experiment in both, where later tests would find it.
    mlflow.tracking.fluent._active_experiment_id = None
    del os.environ["MLFLOW_EXPERIMENT_ID"]
    mlflow.set_tracking_uri(None)


def test_a_profile_comes_back_whole_from_a_local_store(uri, profile):
    run_id = profile.log_to_mlflow()
    assert mlflow.active_run() is None
    (run,) = fetch_runs(connect(uri), [run_id])
    assert run.profile.layers == ODD_LAYERS
    pd.testing.assert_series_equal(run.profile.curve("nc1"), profile.curve("nc1"))
    assert run.profile.thumbnails == profile.thumbnails
    assert set(run.profile.samples["source"]) == {"private/scan.png"}
    history = connect(uri).get_metric_history(run_id, "nn_accuracy")
    expected = list(enumerate(profile.curve("nn_accuracy"), 1))
    assert sorted((point.step, point.value) for point in history) == expected


def test_epochs_become_children_of_the_users_run_which_stays_theirs(uri, profile):
    with mlflow.start_run(run_name="training") as own:
        mlflow.log_param("seed", "theirs")
        mlflow.log_param("rate", 0.1)
        children = [profile.log_to_mlflow(step=epoch) for epoch in (1, 2)]
        for epoch, loss in ((2, 0.5), (3, 0.25)):
            mlflow.log_metric("loss", loss, epoch)
        assert profile.log_to_mlflow() == own.info.run_id
        children.append(profile.log_to_mlflow())
        assert mlflow.active_run().info.run_id == own.info.run_id
    client = connect(uri)
    assert {client.get_parent_run(child).info.run_id for child in children} == {own.info.run_id}
    assert client.get_run(own.info.run_id).data.params["seed"] == "theirs"
    (second,) = fetch_runs(client, where="params.step = '2'", experiment="mine")
    assert (second.params["step"], second.params["rate"], second.scores) == (2, 0.1, {"loss": 0.5})
    assert len(fetch_runs(client, [own.info.run_id])) == len(fetch_runs(client, ["training"])) == 4
    curve = client.get_metric_history(own.info.run_id, "nn_accuracy/blocks_0__a_b__50_")
    assert sorted((p.step, p.value) for p in curve) == [
        (step, profile.curve("nn_accuracy")[ODD_LAYERS[1]]) for step in (1, 2)
    ]
    with pytest.raises(layerscope.LayerscopeError, match="Did you mean 'training'"):
        fetch_runs(client, ["trainig"])


def test_images_and_paths_reach_a_server_only_on_request(
    uri, profile, tmp_path, capsys, monkeypatch
):
    monkeypatch.delenv("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", raising=False)
    port = free_port()
    with mlflow_server(uri, tmp_path, port):
        address = f"http://{HOST}:{port}"
        mlflow.set_tracking_uri(f"http://me:s3cr3t@{HOST}:{port}")
        mlflow.set_experiment("remote")
        run_id = profile.log_to_mlflow()
        assert "s3cr3t" not in str(capsys.readouterr())
        (private,) = fetch_runs(connect(address), [run_id])
        stored = [path.read_bytes() for path in (tmp_path / "artifacts").rglob("*.*")]
        (shared,) = fetch_runs(connect(address), [profile.log_to_mlflow(images=True)])
    assert stored
    assert not [content for content in stored if b"scan.png" in content or b"pixels" in content]
    assert len(private.profile.samples) == 90
    assert shared.profile.thumbnails == profile.thumbnails


@pytest.mark.parametrize(
    "uri",
    ["http://me:p@ss/word@host:5/x", "postgresql://host/db?password=p@ss", "https://p%40ss@host"],
)
def test_credentials_are_dropped_from_any_message(uri):
    message = without_credentials(f"could not reach {uri} in time")
    assert "ss" not in message.replace("password", "")
    assert message.endswith("in time")


def test_an_at_sign_in_a_path_is_no_login(tmp_path):
    uri = "https://hub.invalid/user/me@corp.invalid/proxy/5000"
    assert resolve_uri(uri, tmp_path) == without_credentials(uri) == uri


def test_a_managed_service_is_accepted_or_told_what_it_needs(tmp_path):
    arn = "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/team"
    assert resolve_uri(arn, tmp_path) == arn
    with pytest.raises(layerscope.LayerscopeError, match="Set MLFLOW_EXPERIMENT_NAME"):
        experiment_id(SimpleNamespace(tracking_uri="databricks"), tmp_path)


def test_the_link_of_ui_leads_to_the_runs_that_there_are(uri, profile, tmp_path):
    client = connect(uri)
    client.rename_experiment(client.get_experiment_by_name("layerscope").experiment_id, "earlier")
    run = client.get_run(profile.log_to_mlflow())
    assert opening_experiment(client, tmp_path) == run.info.experiment_id
    assert client.get_experiment_by_name("layerscope") is None


def test_a_child_joins_its_parents_experiment_however_many_there_are(uri, profile):
    client = mlflow.MlflowClient()
    with mlflow.start_run(experiment_id=client.create_experiment("theirs", "elsewhere")):
        child = profile.log_to_mlflow(step=1)
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.executemany(
            "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time) "
            "VALUES (?, 'none', 'active', 1 << 60)",
            [(f"newer {number}",) for number in range(1000)],
        )
    assert [run.name for run in fetch_runs(client, [child], experiment="theirs")] == [
        "step 1: features"
    ]


SCRIPT = """
import os, random, numpy, torch, threadpoolctl
def state():
    generators = random.getstate(), str(numpy.random.get_state()), torch.get_rng_state().tolist()
    return dict(os.environ), generators

class Noisy(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) + random.random() + numpy.random.rand() + torch.rand(())

model, data = Noisy(2, 2), (torch.randn(20, 2), [0, 1] * 10)
before = state()
import layerscope
layerscope.extract(model, data)
layerscope.probe(model, data, data, probes=["knn"], baseline=True).log_to_mlflow()
assert state() == before, state()[0].items() ^ before[0].items()
"""


@pytest.mark.slow
def test_two_first_calls_and_a_killed_one_leave_a_store_that_moves_and_no_other_trace(tmp_path):
    folder = tmp_path / "a%20b?c#"
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT)
    project, command = Project(folder), [sys.executable, str(folder / "train.py")]
    with project.start(*command) as killed:
        wait_for(lambda: [path for path in folder.glob("*.*") if path.stat().st_size > 50_000])
        killed.kill()
    for process in [project.start(*command) for _ in range(2)]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    renamed = folder.rename(tmp_path / "renamed")
    client = connect(sqlite_uri(renamed / "mlflow.db"))
    assert [run.profile.layers for run in fetch_runs(client)] == [["output"]] * 2
    assert str(tmp_path) not in str([run.data.tags for run in client.search_runs(["0"])])
