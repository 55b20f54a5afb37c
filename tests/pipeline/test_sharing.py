import io
import shutil
import subprocess
from contextlib import ExitStack

import optuna
import optuna_dashboard
import pandas as pd
import pytest

import layerscope
from layerscope.tracking.reading import fetch_runs
from tests.projects import TRAINED, Project
from tests.servers import HOST, free_port, mlflow_server, postgres, s3_bucket

pytestmark = pytest.mark.slow

PASSWORD = "s3cr3t-w0rd"


@pytest.mark.parametrize("remote", ["folder", pytest.param("s3", marks=pytest.mark.servers)])
def test_a_colleague_pulls_and_sees_everything_without_training(remote, project, tmp_path):
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    project.variables |= keys | {"AWS_EC2_METADATA_DISABLED": "true"}
    with ExitStack() as stack:
        if remote == "s3":
            endpoint = stack.enter_context(s3_bucket("team"))
            project.run("dvc", "remote", "add", "--default", "team", "s3://team/layerscope")
            project.run("dvc", "remote", "modify", "team", "endpointurl", endpoint)
        else:
            project.run("dvc", "remote", "add", "--default", "team", str(tmp_path / "remote"))
        project.run("dvc", "push")
        project.commit()
        subprocess.run(["git", "clone", "-q", project.folder, tmp_path / "colleague"], check=True)
        colleague = Project(tmp_path / "colleague", **project.variables)
        colleague.run("dvc", "pull")
    output = colleague.repro()
    assert output.count("Running stage") == 2, output
    colleague.check_views()
    assert sorted(run.info.run_name for run in colleague.runs()) == sorted(
        run.info.run_name for run in project.runs()
    )
    assert layerscope.load_network(TRAINED[0], colleague.folder).layer02.k == 2

    if remote == "folder":
        # Pulled results count as done, and the files behind the prepared data are not needed.
        colleague.edit("sweeps.tiny.grid.degree", [0, 0.5, 1])
        assert "Training 1 of 4 trials" in colleague.inline("check", "data", "sweep")


@pytest.mark.parametrize("lost", [("mlflow.db", "optuna.db"), ("mlflow.db",), ("mlruns",)])
def test_deleted_stores_are_filled_again(lost, project):
    for name in lost:
        path = project.folder / name
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    project.inline("track")
    project.check_views()
    assert all("mon%20projet" in run.info.artifact_uri for run in project.runs())
    (report,) = [run for run in project.runs() if run.info.run_name == "report"]
    assert len(project.client().list_artifacts(report.info.run_id)) == 1


def test_an_optuna_study_keeps_what_the_user_added(project):
    ((name, study),) = project.studies().items()
    numbers = {trial.user_attrs["name"]: trial.number for trial in study.trials}
    optuna_dashboard.save_note(study, "K = 4 is enough")
    study.add_trial(optuna.create_trial(value=0.5, user_attrs={"name": "mine"}))
    project.edit("probes", {"oyallon": ["knn"]})
    project.inline("probes", "track")
    study = project.studies()[name]
    assert optuna_dashboard.get_note(study) == "K = 4 is enough"
    assert {t.user_attrs["name"]: t.number for t in study.trials} == numbers | {"mine": 3}
    named = project.client().get_run(study.trials[numbers[TRAINED[0]]].user_attrs["mlflow_run_id"])
    assert ("nn_accuracy" in named.data.metrics, "svm_accuracy" in named.data.metrics) == (
        True,
        False,
    )


def test_a_lost_artifact_costs_one_run_until_it_is_sent_again(project, tmp_path):
    port = free_port()
    database = shutil.copy(project.folder / "mlflow.db", tmp_path)
    project.variables["MLFLOW_TRACKING_URI"] = f"http://{HOST}:{port}"
    project.variables["MLFLOW_EXPERIMENT_NAME"] = "team"

    def statuses():
        return sorted(run.status for run in fetch_runs(project.client(), experiment="team"))

    with mlflow_server(f"sqlite:///{database}", tmp_path, port):
        project.inline("track")
        stored = {path: path.read_bytes() for path in tmp_path.glob("artifacts/**/*.*")}
        tables = sorted(path for path in stored if path.name == "metrics.csv")
        tables[0].unlink()
        tables[1].write_bytes(stored[tables[1]][:200])
        assert statuses() == ["complete", "failed", "missing", "missing"]
        project.inline("track")
        assert statuses() == ["complete"] * 3 + ["failed"]
        shutil.rmtree(tmp_path / "artifacts")
        project.inline("track")
    assert {path: path.read_bytes() for path in stored} == stored


def test_a_run_that_the_user_deleted_stays_deleted(project):
    project.client().delete_run(project.trial_runs()[TRAINED[0]].info.run_id)
    project.edit("probes", {"oyallon": ["knn"]})
    project.inline()
    assert (
        f"deleted in MLflow: {TRAINED[0]}." in (project.folder / "reports/report.html").read_text()
    )
    assert TRAINED[0] not in {run.info.run_name for run in project.runs()}
    assert TRAINED[0] not in (project.folder / "reports/runs.csv").read_text()
    assert TRAINED[1] in (project.folder / "reports/runs.csv").read_text()


def test_a_queued_experiment_logs_to_the_real_project(finished, tmp_path):
    # DVC's experiments fail in a folder whose name has accents or a URI's special characters.
    project = Project(shutil.copytree(finished.folder, tmp_path / "my project"))
    project.run("dvc", "exp", "run", "--queue", "-S", "sweeps.tiny.grid.degree=[0,1]", "-n", "low")
    output = project.run("dvc", "exp", "run", "--run-all")
    assert "Training 1 of 3 trials" in output
    run = project.trial_runs()["tiny/K4-k0-seed0"]
    assert len(project.client().list_artifacts(run.info.run_id)) == 2
    assert len(project.studies()) == 2
    shown = pd.read_csv(io.StringIO(project.run("dvc", "exp", "show", "--csv")))
    (low,) = shown[shown["Experiment"] == "low"].to_dict("records")
    assert (low["sweeps.tiny.grid.degree"], low["runs.complete"]) == ("[0, 1]", 3)


@pytest.mark.servers
def test_a_team_logs_to_one_server_and_no_password_leaks(project, finished, tmp_path):
    port = free_port()
    with postgres(PASSWORD) as database, mlflow_server(f"{database}/mlflow", tmp_path, port):
        uri = f"http://someone:{PASSWORD}@{HOST}:{port}"
        shared = {"MLFLOW_TRACKING_URI": uri, "OPTUNA_STORAGE": f"{database}/optuna"}
        first = Project(project.folder, **shared)
        second = Project(shutil.copytree(finished.folder, tmp_path / "second"), **shared)
        second.edit("sweeps.tiny.grid.degree", [0, 1])
        output = first.inline("track") + second.inline()
        assert len(first.trial_runs()) == 5
        assert all(run.info.artifact_uri.startswith("mlflow-artifacts:") for run in first.runs())
        second.check_views()
        logged = str([(run.data.tags, run.data.params) for run in first.runs()])

        (tmp_path / "third").mkdir()
        third = Project(tmp_path / "third")
        output += third.run("layerscope", "report", "--tracking-uri", uri, "--out", "out")
    assert len(pd.read_csv(third.folder / "out/runs.csv")) == 5
    assert [path.name for path in third.folder.iterdir()] == ["out"]

    output += first.stage("check", succeeds=False)
    del first.variables["MLFLOW_TRACKING_URI"]
    output += first.stage("check", succeeds=False)
    assert output.count("Cannot reach") == 2
    pages = [third.folder / "out/report.html", second.folder / "reports/report.html"]
    for text in (
        output,
        logged,
        *(p.read_text() for p in [*pages, *second.folder.glob("results/**/*.json")]),
    ):
        assert PASSWORD not in text
