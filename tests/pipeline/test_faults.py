import os
import re
import resource
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from layerscope.pipeline import features, parcels, probing
from layerscope.pipeline.params import load_params
from layerscope.pipeline.runner import runner_for
from tests import networks
from tests.projects import TO_TRACK, Project
from tests.servers import HOST, free_port, kill_group, mlflow_server, postgres, running, wait_for

pytestmark = pytest.mark.slow

LONG = {"data": "stripes", "recipe": "paper", "epochs": 40, "batch_size": 16, "depth": 7}
# The tests' Dask workers could see the project's folder, which those of a cluster cannot.
ONLY_SENT = """
import os
assert "ON_A_WORKER" not in os.environ or not os.path.exists("params.yaml")
"""
OWN_CODE = """
from layerscope.probes import Probe, Value
def net():
    import networks, torch
    torch.manual_seed(0)
    return networks.small(3, 1)
class Mean(Probe):
    def measure(self, layer):
        yield Value("mean", float(layer.train.mean()))
"""
ANALYSIS = ("features", "probes")
SWEEP = [sys.executable, "-m", "layerscope.stages.sweep"]


def long_sweep(project):
    (project.folder / "networks.py").write_text(Path(networks.__file__).read_text() + ONLY_SENT)
    own = {"model": "networks:small", "data": "stripes", "epochs": 100, "batch_size": 16}
    paper = LONG | {"width": 4, "grid": {"degree": [0.5, 1]}}
    project.edit("sweeps", {"long": paper, "own": own | {"probe_epochs": [0, 50]}})
    project.edit("probes", {"oyallon": ["knn"], "custom": ["knn"], "maps": False})
    return project


def checkpoints(work):
    with suppress(FileNotFoundError):
        return {(path, path.stat().st_mtime_ns) for path in work.rglob("checkpoint.pt")}
    return set()


@pytest.fixture(scope="module")
def unbroken(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "project"
    project = long_sweep(Project(shutil.copytree(finished.folder, folder)))
    project.inline("sweep")
    return project.results("sweep")


def test_interruptions_of_each_kind_end_in_the_same_weights(project, unbroken):
    long_sweep(project)
    work = project.folder / ".layerscope/store/sweep/work"

    def interrupt(how):
        seen = checkpoints(work)
        process = project.start(*SWEEP, start_new_session=True)
        wait_for(lambda: any(r.info.status == "RUNNING" for r in project.runs()))
        wait_for(lambda: checkpoints(work) - seen)
        how(process)
        # The pipe closes only once every worker has gone too.
        return process.communicate()[0], process.returncode

    output, status = interrupt(lambda driver: kill_group(driver, signal.SIGINT))
    assert (status, "Traceback" in output) == (130, False), output
    assert not [run for run in project.runs() if run.info.status == "RUNNING"]
    interrupt(lambda driver: driver.kill())

    def kill_worker(driver):
        children = psutil.Process(driver.pid).children()
        next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()

    assert interrupt(kill_worker)[1] == 0
    assert project.results("sweep") == unbroken
    project.inline(*TO_TRACK)
    project.check_views()


def test_a_run_created_an_instant_before_ctrl_c_is_closed(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    with suppress(KeyboardInterrupt), runner_for("sweep", load_params()) as runner:
        runner.live.attempt(lambda views: views.ledger._create("key", "new", {}))
        raise KeyboardInterrupt
    assert [run.info.status for run in project.runs() if run.info.run_name == "new"] == ["KILLED"]


def test_training_outlives_the_tracking_server_and_the_next_run_catches_up(project, tmp_path):
    # A copy of a database saves the server the seconds that creating one takes.
    port, backend = free_port(), f"sqlite:///{shutil.copy(project.folder / 'mlflow.db', tmp_path)}"
    project.edit("studies", ["oyallon"])
    project.edit("sweeps", {"long": LONG | {"width": 4}})
    project.edit("probes", {"oyallon": ["knn"], "maps": False})
    project.variables["MLFLOW_TRACKING_URI"] = f"http://{HOST}:{port}"
    project.variables |= {"MLFLOW_EXPERIMENT_NAME": "team", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    with mlflow_server(backend, tmp_path, port):
        process = project.start(*SWEEP)
        wait_for(lambda: project.client().get_experiment_by_name("team") and project.runs())
    output = process.communicate()[0]
    assert (process.returncode, output.count("Training goes on")) == (0, 1), output
    with mlflow_server(backend, tmp_path, port):
        assert "Training" not in project.inline(*TO_TRACK)
        project.check_views()


def test_a_failed_write_leaves_nothing_that_passes_for_a_result(project, finished):
    """A limit on file size fails a write half way, as a full disk does."""
    shutil.rmtree(project.folder / "results/features")
    shutil.rmtree(project.folder / ".layerscope/store/features")
    with project.start(
        *[sys.executable, "-m", "layerscope.stages.features"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    ) as process:
        output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output) == (1, False), output
    assert not list(project.folder.rglob("features.npz"))
    project.inline("features")
    assert project.results("features") == finished.results("features")


@pytest.mark.servers
def test_a_dask_cluster_gives_the_same_results_though_a_worker_is_killed(
    project, unbroken, tmp_path, monkeypatch
):
    pytest.importorskip("distributed")
    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address, homes = f"tcp://{HOST}:{port}", [tmp_path / "one", tmp_path / "two"]
    long_sweep(project).edit("sweep.scheduler", address)

    def worker(home):
        home.mkdir()
        options = ["--nthreads", 1, "--host", HOST, "--local-directory", home]
        quiet = ["--no-dashboard", "--dashboard-address", f"{HOST}:0"]
        return running(
            [*dask, "worker", address, *options, *quiet],
            cwd=home,
            env=os.environ | {"ON_A_WORKER": "1"},
        )

    options = ["--host", HOST, "--port", port, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    with (
        postgres("password") as database,
        running([*dask, "scheduler", *options], port, cwd=tmp_path),
        worker(homes[0]) as doomed,
        worker(homes[1]),
    ):
        project.variables["OPTUNA_STORAGE"] = f"{database}/optuna"
        process = project.start(*SWEEP)
        wait_for(lambda: checkpoints(homes[0]) or process.poll() is not None)
        kill_group(doomed)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        assert project.results("sweep") == unbroken
        assert sorted(len(study.trials) for study in project.studies().values()) == [1, 2]

        (project.folder / "mine.py").write_text(OWN_CODE + ONLY_SENT)
        project.edit("models", {"net": {"model": "mine:net", "data": "stripes"}})
        project.edit("probes.models", ["knn", "mine:Mean"])
        project.inline("check")
        alone = Project(shutil.copytree(project.folder, tmp_path / "alone"))
        alone.edit("sweep.scheduler", None)
        alone.inline(*ANALYSIS)
        with monkeypatch.context() as driver:
            driver.setattr(probing, "profile_of", None)
            driver.setattr(features, "isolated", None)
            driver.setattr(features, "_capture", None)
            assert "Probing models/net: knn, mine:Mean\n" in project.inline(*ANALYSIS)
        assert project.results(*ANALYSIS) == alone.results(*ANALYSIS)

        # Large files stay on the shared disk, where the user's probe refuses to run on a worker.
        monkeypatch.setattr(parcels, "MOST_BYTES_SHIPPED", 0)
        project.edit("probes.oyallon", ["knn", "collapse"])
        project.edit("probes.models", ["mine:Mean"])
        said = project.inline("probes")
        assert re.findall(r"(\S+): the driver takes over", said) == ["models/net"], said
        assert len(re.findall(r"Probing long/\S+: collapse\n", said)) == 2
        assert not list(project.folder.glob("results/probes/*/failure.json"))
    monkeypatch.setattr("layerscope.pipeline.cluster.CONNECT_SECONDS", 0.1)
    project.edit("probes.oyallon", ["collapse"])
    assert "The driver does the work" in project.inline("probes")
