"""Real projects, driven by the commands that users type."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from ruamel.yaml import YAML
from threadpoolctl import threadpool_limits

from layerscope.console import console
from layerscope.pipeline.params import load_params
from layerscope.pipeline.presets import create_project
from layerscope.tracking.location import sqlite_uri

TINY = """
studies: [oyallon, montavon]
sweeps:
  tiny:
    data: stripes
    epochs: 3
    batch_size: 16
    depth: 7
    width: 4
    grid: {degree: [0.5, 0.6, 1]}
    cells: [{recipe: paper, learning_rate: 1e30}]
montavon:
  {data: stripes, networks: [cnn], trainings: [target], epochs: 2, learning_rates: [3e-2]}
probes: {}
data:
  stripes: {path: stripes.npz}
models: {}
device: cpu
sweep: {workers: 1, threads: 1}
"""
STAGES = ("check", "data", "sweep", "train", "features", "probes", "track", "report")
TO_PROBES, TO_TRACK = STAGES[:-2], STAGES[:-1]
TRAINED = ["tiny/K4-k2-seed0", "tiny/K4-k4-seed0", "montavon/cnn-target"]
DIVERGED = "tiny/K4-k4-recipe=paper-learning_rate=1e+30-seed0"


def stripes(rows, seed=0, side=12):
    """Noisy horizontal, vertical and diagonal stripes: three classes that a small net learns."""
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % 3
    y, x = np.mgrid[:side, :side]
    phases = np.stack([y, x, x + y])[labels] * 1.5 + random.uniform(0, 6, (rows, 1, 1))
    pixels = 128 + 60 * np.sin(phases) + random.normal(0, 30, phases.shape)
    return pixels.clip(0, 255).astype(np.uint8)[:, None], labels


def write_stripes(path, seed=0):
    (train, train_labels), (test, test_labels) = stripes(240, seed), stripes(60, seed + 100)
    np.savez(
        path,
        train_images=train,
        train_labels=train_labels,
        test_images=test,
        test_labels=test_labels,
    )


def write_folders(folder, rows=60):
    for number, (pixels, label) in enumerate(zip(*stripes(rows), strict=True)):
        (folder / "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[0]).save(folder / "abc"[label] / f"private-{number}.png")


def made_once(name, make, tmp_path_factory, worker_id):
    """Return a folder that `make` has filled, once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / name
    with FileLock(f"{folder}.lock"):
        if not folder.with_suffix(".done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            folder.with_suffix(".done").touch()
    return folder


class Project:
    def __init__(self, folder, **variables):
        self.folder = Path(folder)
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OMP_NUM_THREADS": "1",
            "GIT_AUTHOR_NAME": "test",
            "GIT_AUTHOR_EMAIL": "test@example.invalid",
            "GIT_COMMITTER_NAME": "test",
            "GIT_COMMITTER_EMAIL": "test@example.invalid",
            **variables,
        }

    @classmethod
    def create(cls, folder, params=TINY, **variables):
        create_project(folder, "quick")
        (folder / "params.yaml").write_text(params)
        write_stripes(folder / "stripes.npz")
        return cls(folder, **variables)

    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        return subprocess.Popen(
            command, cwd=self.folder, env=os.environ | self.variables, **options
        )

    def run(self, *command, succeeds=True):
        with self.start(*command) as process:
            output = process.communicate()[0]
        assert (process.returncode == 0) == succeeds, output
        return output

    def repro(self, *arguments, succeeds=True):
        return self.run("dvc", "repro", *arguments, succeeds=succeeds)

    def stage(self, *names, succeeds=True, together=False):
        """Without DVC, as on an offline host. `together` saves all but one start of Python."""
        if together:
            main = "import_module(f'layerscope.stages.{name}').main"
            run = f"[__import__('layerscope.stages').stages.run_stage({main}) for name in {names}]"
            return self.run(sys.executable, "-c", f"from importlib import import_module; {run}")
        commands = ([sys.executable, "-m", f"layerscope.stages.{name}"] for name in names)
        return "".join(self.run(*command, succeeds=succeeds) for command in commands)

    @contextmanager
    def as_current_folder(self):
        """For work in this process, which then forgets the modules that it imported from there."""
        with chdir(self.folder), pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            for name, value in self.variables.items():
                patch.setenv(name, value)
            try:
                # Rounding depends on the threads, and the commands get one.
                with threadpool_limits(1):
                    yield
            finally:
                for name, module in list(sys.modules.items()):
                    known = getattr(module, "__dict__", {})
                    places = [known.get("__file__"), *getattr(known.get("__path__"), "_path", ())]
                    if any(str(place).startswith(str(self.folder)) for place in places):
                        del sys.modules[name]

    def inline(self, *names):
        """Run stages in this process, which saves their imports. Return what they said."""
        with console.capture() as said:
            for name in names or STAGES:
                with self.as_current_folder():
                    import_module(f"layerscope.stages.{name}").main(load_params())
        return said.get()

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "Results")

    def edit(self, dotted, value):
        yaml, path = YAML(), self.folder / "params.yaml"
        content = section = yaml.load(path)
        *parents, key = dotted.split(".")
        for parent in parents:
            section = section[parent]
        section[key] = value
        yaml.dump(content, path)

    def json(self, path):
        return json.loads((self.folder / path).read_bytes())

    def results(self, *stages):
        """The content of every result file but the two that vary with timings."""
        files = (f for stage in stages for f in (self.folder / "results" / stage).rglob("*.*"))
        return {
            str(file.relative_to(self.folder)): file.read_bytes()
            for file in files
            if file.name not in ("provenance.json", "manifest.json")
        }

    def client(self):
        from mlflow import MlflowClient

        default = sqlite_uri(self.folder / "mlflow.db")
        return MlflowClient(self.variables.get("MLFLOW_TRACKING_URI", default))

    def runs(self):
        """Every run that MLflow shows, the parents and the reports' too."""
        client, name = self.client(), self.variables.get("MLFLOW_EXPERIMENT_NAME", "layerscope")
        return client.search_runs([client.get_experiment_by_name(name).experiment_id])

    def trial_runs(self):
        runs = [run for run in self.runs() if "layerscope.study" in run.data.tags]
        named = {run.info.run_name: run for run in runs}
        assert len(named) == len(runs), "a trial is logged twice"
        return named

    def studies(self):
        import optuna

        uri = self.variables.get("OPTUNA_STORAGE", sqlite_uri(self.folder / "optuna.db"))
        names = optuna.get_all_study_names(uri)
        return {name: optuna.load_study(study_name=name, storage=uri) for name in names}

    def check_views(self):
        """Each trial is in MLflow once, whole, and its Optuna trial and its run name each other."""
        client, runs, studies = self.client(), self.trial_runs(), self.studies()
        assert not [run for run in self.runs() if run.info.status == "RUNNING"]
        for stage in ("sweep", "train"):
            for trial in self.json(f"results/{stage}/index.json")["trials"]:
                run = runs[trial["name"]]
                outcome = self.json(f"results/{stage}/{trial['fingerprint']}/outcome.json")
                for name, curve in outcome["curves"].items():
                    history = client.get_metric_history(run.info.run_id, name)
                    assert sorted((m.step, m.value) for m in history) == list(enumerate(curve, 1))
                if outcome["status"] == "complete":
                    paths = {item.path for item in client.list_artifacts(run.info.run_id)}
                    assert {"weights.safetensors", "probes"} <= paths
                if stage == "sweep":
                    study = studies[run.data.tags["optuna.study"]]
                    mirrored = study.trials[int(run.data.tags["optuna.trial"])]
                    assert mirrored.user_attrs["mlflow_run_id"] == run.info.run_id
        for study in studies.values():
            assert all(trial.state.is_finished() for trial in study.trials)
            assert len({trial.user_attrs["name"] for trial in study.trials}) == len(study.trials)
