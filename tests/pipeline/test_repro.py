import re
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import layerscope
from layerscope.cli import app
from tests.projects import DIVERGED, TO_PROBES, TO_TRACK, TRAINED, Project, stripes, write_stripes

RESULTS = ("sweep", "train", "features", "probes")


def stages_run(output):
    return [line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")]


def test_every_trial_is_tracked_under_its_sweep(finished):
    finished.check_views()
    runs = finished.trial_runs()
    # Degrees 0.5 and 0.6 both give k = 2, so they are one trial.
    assert sorted(runs) == sorted([*TRAINED, DIVERGED])
    run, client = runs[TRAINED[0]], finished.client()
    assert client.get_run(run.data.tags["mlflow.parentRunId"]).info.run_name == "tiny"
    assert (run.data.params["k"], run.data.params["budget"]) == ("2", "3 epochs")
    assert run.data.metrics["images_per_second"] > 0
    assert (run.data.tags["device"], run.data.tags["probes.backend"]) == ("cpu", "numpy")
    for metric in ("nn_accuracy", "svm_accuracy", "local_support_vectors_30"):
        steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, metric))
        assert steps == [1, 2, 3, 4, 5, 6, 7]


def test_a_diverged_trial_fails_alone_and_shows_in_the_report(finished):
    assert finished.trial_runs()[DIVERGED].info.status == "FAILED"
    table = pd.read_csv(finished.folder / "reports/runs.csv")
    assert sorted(table["status"]) == ["complete"] * 3 + ["failed"]
    assert "diverged in epoch 1" in (finished.folder / "reports/report.html").read_text()


def test_the_report_is_an_artifact_too(finished, tmp_path):
    (run,) = [run for run in finished.runs() if run.info.run_name == "report"]
    logged = finished.client().download_artifacts(run.info.run_id, "report.html", str(tmp_path))
    assert Path(logged).read_bytes() == (finished.folder / "reports/report.html").read_bytes()


def test_a_loaded_network_gives_the_stored_features_and_the_tracked_accuracy(finished):
    network = layerscope.load_network(TRAINED[1], finished.folder)
    features = layerscope.load_features(TRAINED[1], finished.folder)
    pixels, labels = stripes(60, 100)
    with torch.no_grad():
        inputs = torch.tensor(pixels) / 255
        third = network[:4](inputs).mean((2, 3))
        correct = (network(inputs).argmax(1).numpy() == labels).mean()
    assert features.test["layer03"] == pytest.approx(third.numpy(), abs=1e-5)
    assert correct == finished.trial_runs()[TRAINED[1]].data.metrics["test_accuracy"]
    assert layerscope.compare(features, features).loc["layer03", "layer03"] == pytest.approx(1)
    with pytest.raises(layerscope.LayerscopeError, match="Did you mean 'tiny/K4-k4-seed0'"):
        layerscope.load_network("tiny/K4-k4", finished.folder)


def test_a_moved_project_reruns_nothing_and_its_artifacts_follow(project, finished):
    assert stages_run(project.repro()) == ["check", "track"]
    assert len(project.runs()) == len(finished.runs())
    assert all("mon%20projet" in run.info.artifact_uri for run in project.runs())
    project.check_views()
    assert "test_accuracy" in project.run("dvc", "metrics", "show")
    project.run("dvc", "plots", "show")
    assert "svm_accuracy" in (project.folder / "dvc_plots/index.html").read_text()


def test_a_new_cell_is_the_only_new_work(project, finished):
    project.edit("sweeps.tiny.grid.degree", [0.25, 0.5, 1])
    output = project.inline(*TO_TRACK)
    assert "Training 1 of 4 trials" in output
    assert output.count("Probing") == 1
    before, after = finished.trial_runs(), project.trial_runs()
    assert after.keys() - before.keys() == {"tiny/K4-k1-seed0"}
    assert all(after[name].info.run_id == run.info.run_id for name, run in before.items())
    parents = {run.data.tags["mlflow.parentRunId"] for n, run in after.items() if "tiny" in n}
    assert len(parents) == 1
    project.check_views()


@pytest.mark.slow
def test_a_new_release_recomputes_only_what_has_a_new_version(project, finished, tmp_path):
    package = shutil.copytree(Path(layerscope.__file__).parent, tmp_path / "edited/layerscope")
    project.variables["PYTHONPATH"] = str(package.parent)
    for file in package.rglob("*.py"):
        file.write_text(file.read_text() + "# edited\n")
    knn = package / "probes/measures/knn.py"
    knn.write_text(knn.read_text().replace("    needs", "    version = 99\n    needs"))
    versions = package / "studies/oyallon/study.py"
    versions.write_text(versions.read_text().replace('"recipe paper": 1', '"recipe paper": 2'))
    output = project.repro("probes")
    assert set(stages_run(output)) == set(TO_PROBES)
    assert project.json("results/stamps/report.json") != finished.json("results/stamps/report.json")
    assert re.findall(r"Training \d+ of \d+", output) == ["Training 1 of 3"]
    probed = [line for line in output.splitlines() if line.startswith("Probing")]
    assert probed == [f"Probing {name}: knn" for name in TRAINED[:2]]
    # The numbers are the same, so MLflow needs a new run only for the trial that was retrained.
    project.inline("track")
    names = Counter(run.info.run_name for run in project.runs())
    assert names - Counter(run.info.run_name for run in finished.runs()) == {DIVERGED: 1}


def test_other_probes_give_a_new_run_and_the_report_shows_only_that(project):
    project.edit("probes", {"montavon": ["kpca", "knn"]})
    output = project.inline()
    assert ("Training" in output, "Probing montavon/cnn-target: knn\n" in output) == (False, True)
    runs, name = project.trial_runs(), "montavon/cnn-target"
    assert "nn_accuracy" in runs[name].data.metrics
    assert "nn_accuracy" not in runs[f"{name} (superseded)"].data.metrics
    with project.as_current_folder():
        CliRunner().invoke(app, ["report", "--out", "all"], catch_exceptions=False)
    for folder in ("reports", "all"):
        assert len(pd.read_csv(project.folder / folder / "runs.csv")) == 4


def test_changed_data_never_mix_with_old_trials_and_old_trials_are_kept(project, finished):
    write_stripes(project.folder / "stripes.npz", seed=1)
    assert "Training 3 of 3 trials" in project.inline("check", "data", "sweep")
    assert project.results("sweep").keys() & finished.results("sweep").keys() == {
        "results/sweep/index.json"
    }
    assert [len(study.trials) for study in project.studies().values()] == [3, 3]
    write_stripes(project.folder / "stripes.npz", seed=0)
    assert "Training" not in project.inline("check", "data", "sweep")
    assert project.results("sweep") == finished.results("sweep")


@pytest.mark.slow
def test_a_download_without_git_gives_identical_results_with_two_workers(finished, tmp_path):
    other = Project.create(tmp_path / "other")
    shutil.rmtree(other.folder / ".git")
    other.edit("sweep.workers", 2)
    other.run("dvc", "config", "--local", "core.no_scm", "true")
    output = other.repro("probes")
    assert (output.count("\nProbing "), "takes over" in output) == (len(TRAINED), False), output
    assert other.results(*RESULTS) == finished.results(*RESULTS)


def test_tpe_prunes_never_repeats_a_cell_and_continues_where_it_stopped(project):
    space = {"width": [2, 4], "learning_rate": {"low": 1e-5, "high": 0.1, "log": True}}
    sweep = {"data": "stripes", "epochs": 6, "batch_size": 32, "depth": 7, "validation": 0.25}
    project.edit("sweeps", {"search": sweep | {"tpe": {"trials": 9, "space": space}}})
    project.inline("sweep")
    first = project.json("results/sweep/index.json")["trials"]
    project.edit("sweeps.search.tpe.trials", 10)
    assert re.findall(r"Training \w.*", project.inline("sweep")) == [
        "Training search, trial 10 of 10."
    ]
    index = project.json("results/sweep/index.json")
    assert index["trials"][:9] == first
    assert len({trial["name"] for trial in index["trials"]}) == 10
    study = project.studies()[index["studies"]["search"]["name"]]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert study.best_value == study.best_trial.user_attrs["validation_accuracy"]
    for trial in study.trials:
        if trial.state.name == "PRUNED":
            assert len(trial.intermediate_values) < 6
            assert "test_accuracy" not in trial.user_attrs
