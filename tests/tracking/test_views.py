"""What a user finds in MLflow and optuna-dashboard after `dvc repro`."""

import shutil
from dataclasses import replace
from pathlib import Path

import optuna
import optuna_dashboard
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, IntDistribution, distribution_to_json

from layerscope.cli.report import report
from layerscope.csv_files import as_csv
from layerscope.files import OUTCOME, PROVENANCE, write_json
from layerscope.pipeline.outcomes import trial_folder
from layerscope.pipeline.store import Store
from layerscope.pipeline.trials import read_index, read_trials
from layerscope.profile import Profile
from layerscope.runs import Trial
from layerscope.tracking.client import connect
from layerscope.tracking.ledger import Ledger
from layerscope.tracking.optuna_view import OptunaPlan, OptunaView
from layerscope.tracking.reading import fetch_runs
from tests.projects import DIVERGED, TRAINED

NOTE = "mlflow.note.content"


def named(project, name):
    (run,) = [run for run in project.runs() if run.info.run_name == name]
    return run


def test_a_parent_has_its_settings_and_its_winner(finished):
    parent, trials = named(finished, "tiny"), [named(finished, name) for name in TRAINED[:2]]
    best = max(trials, key=lambda run: run.data.metrics["validation_accuracy"])
    assert parent.data.tags["best_trial"] == best.info.run_name
    assert parent.data.metrics["best_test_accuracy"] == best.data.metrics["test_accuracy"]
    assert best.info.run_id in parent.data.tags[NOTE]
    assert "depth = 7" in parent.data.tags[NOTE]


def test_a_trial_names_its_layers_and_its_data_as_dvc_does(finished, tmp_path):
    run, client = named(finished, TRAINED[0]), finished.client()
    (used,) = run.inputs.dataset_inputs
    cached = finished.folder / ".dvc/cache/files/md5" / used.dataset.digest[:2]
    prepared = finished.folder / "data/prepared/stripes.safetensors"
    assert (cached / used.dataset.digest[2:]).read_bytes() == prepared.read_bytes()
    assert used.dataset.name == run.data.params["dataset"]
    folder = Path(client.download_artifacts(run.info.run_id, "probes", str(tmp_path)))
    layers = pd.read_csv(folder / "layers.csv").set_index("step")
    depth = pd.read_csv(finished.folder / "reports/plots/depth.csv")
    depth = depth[depth["run"] == TRAINED[0]].set_index("layer")
    for point in client.get_metric_history(run.info.run_id, "nn_accuracy"):
        for table in (layers, depth):
            assert table["nn_accuracy"][point.step] == pytest.approx(point.value)
    assert "layer07" in run.data.tags[NOTE]
    assert "Accuracy by layer" in (folder / "report.html").read_text()


def test_a_grid_shows_in_optuna_as_it_was_trained(finished):
    (study,) = finished.studies().values()
    assert study.user_attrs["status"] == "current"
    for trial in study.trials:
        run = named(finished, trial.user_attrs["name"])
        assert {key: str(value) for key, value in trial.params.items()}.items() <= (
            run.data.params.items()
        )
        assert not isinstance(trial.distributions["degree"], CategoricalDistribution)
        assert ("reason" in trial.user_attrs) == (run.info.run_name == DIVERGED)
        note = optuna_dashboard.get_note(optuna.Trial(study, trial._trial_id))
        assert f"/runs/{run.info.run_id}" in note


def test_pruned_trials_older_studies_and_notes_in_optuna(tmp_path):
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/optuna.db")
    widths = CategoricalDistribution([16, 4, 8])
    plan = OptunaPlan("s-new", {"width": distribution_to_json(widths)}, "loss", "minimize")
    trial = Trial("s/a", "custom", "a", "s", "key", "data", {"width": 4}, {"width": 4})
    pruned = {"status": "pruned", "reason": "late", "scores": {"loss": 2.0}}
    write_json(tmp_path / OUTCOME, pruned | {"curves": {"loss": [3.0, 2.0]}})
    write_json(tmp_path / PROVENANCE, {})

    older = optuna.create_study(storage=storage, study_name="s-old", direction="minimize")
    cell = {"params": {"width": 8}, "distributions": {"width": widths}}
    older.add_trial(optuna.create_trial(value=1, user_attrs={"fingerprint": "b"}, **cell))
    OptunaView(storage, replace(plan, name="s-old")).record(trial, tmp_path, "1", None)
    assert older.trials[1].params == {"width": 4}

    view = OptunaView(storage, plan)
    view.record(trial, tmp_path, "1", "http://host.invalid/1")
    (stored,) = view.study.trials
    assert (stored.value, stored.intermediate_values) == (2, {1: 3, 2: 2})
    assert stored.distributions == {"width": IntDistribution(4, 16)}
    noted = optuna.Trial(view.study, stored._trial_id)
    optuna_dashboard.save_note(noted, f"Mine. {optuna_dashboard.get_note(noted)}")
    view.record(trial, tmp_path, "2", "http://host.invalid/2")
    assert optuna_dashboard.get_note(noted) == "Mine. [Open its MLflow run](http://host.invalid/2)"
    view.mark_as_current("s")
    assert older.user_attrs["status"] == "superseded by s-new"


def test_superseded_runs_are_marked_and_can_be_deleted_without_losing_the_trial(project):
    def names():
        return sorted(run.info.run_name for run in project.runs())

    client, before = project.client(), names()
    client.set_tag(named(project, "montavon").info.run_id, NOTE, "Mine.")
    project.edit("probes", {"montavon": ["knn"]})
    project.inline("probes", "track", "report")
    assert names() == sorted([*before, f"{TRAINED[2]} (superseded)", "report (superseded)"])
    client.delete_run(named(project, f"{TRAINED[2]} (superseded)").info.run_id)
    project.edit("probes", {})
    project.inline("probes", "track", "report")
    assert "kpca_test_error_16" in named(project, TRAINED[2]).data.metrics
    assert named(project, "report").info.start_time < (
        named(project, "report (superseded)").info.start_time
    )
    assert TRAINED[2] in set(pd.read_csv(project.folder / "reports/runs.csv")["run"])
    assert named(project, "montavon").data.tags[NOTE] == "Mine."


def test_a_renamed_project_gives_its_report(project, tmp_path):
    with project.as_current_folder():
        report(tmp_path / "out", run=[TRAINED[0]])
    assert pd.read_csv(tmp_path / "out/runs.csv")["status"].tolist() == ["complete"]

    # A database that is not known to be this machine's is read as a server's would be.
    lost = named(project, TRAINED[0]).info.run_id
    shutil.rmtree(project.folder / "mlruns/layerscope" / lost)
    uri = project.client().tracking_uri.replace("sqlite:", "sqlite+pysqlite:")
    statuses = {run.name: run.status for run in fetch_runs(connect(uri), TRAINED[:2])}
    assert statuses == {TRAINED[0]: "missing", TRAINED[1]: "complete"}


def test_a_trials_epochs_become_curves_and_come_back(project, tmp_path):
    with project.as_current_folder():
        trial = read_trials("sweep")[0]
        results = Store.of("probes").folder(read_index("probes")["of_trial"][trial.fingerprint])
        probed, ledger = shutil.copytree(results, tmp_path / "probed"), Ledger(project.folder)
        table = Profile.load(probed).table
        epochs = pd.concat(table.assign(step=n, value=table["value"] * n) for n in (0, 2))
        (probed / "epochs.csv").write_bytes(as_csv(epochs))
        run_id = ledger.record(trial, trial_folder(trial), probed, False).info.run_id
    curve = ledger.client.get_metric_history(run_id, "nn_accuracy/layer03")
    final = Profile.load(probed).curve("nn_accuracy")["layer03"]
    assert sorted((point.step, point.value) for point in curve) == [(0, 0), (2, 2 * final)]
    (run,) = fetch_runs(ledger.client, [run_id])
    assert run.history["value"].tolist() == pytest.approx(epochs["value"].tolist(), nan_ok=True)
