import compileall
import os
import shutil
import socket
from pathlib import Path

import pytest

# Tests run side by side, where a spinning OpenMP thread starves the others.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ |= {"DVC_NO_ANALYTICS": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "MLFLOW_MODEL_CATALOG_URI": ""}
for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "OPTUNA_STORAGE", "DVC_ROOT"):
    os.environ.pop(variable, None)

import layerscope  # noqa: E402
from layerscope.pipeline import isolation  # noqa: E402
from tests.projects import Project, made_once  # noqa: E402


def pytest_sessionstart():
    # Where Python is told to write no bytecode, each of the many processes would compile it all.
    compileall.compile_dir(Path(layerscope.__file__).parent, quiet=2)
    # One server forks the users' processes for all tests, whichever of them starts it.
    isolation.PRELOADED += (*isolation.FOR_TRAINING, *isolation.LIBRARIES.values())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and item.get_closest_marker("servers"):
        report.outcome = "failed"
        report.longrepr = f"CI must not skip this test: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    lookup = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host in (None, "127.0.0.1", "localhost", "::1", socket.gethostname()), host
        return lookup(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def finished(tmp_path_factory, worker_id):
    """A tiny project after one real `dvc repro`, made once for all test processes. Read only."""

    def make(folder):
        project = Project.create(folder)
        project.repro()
        project.commit()

    return Project(made_once("finished", make, tmp_path_factory, worker_id))


@pytest.fixture
def project(finished, tmp_path):
    """A copy of it in another place, whose path has characters that mean something in a URI."""
    folder = tmp_path / "mon projet d'été %20?#"
    shutil.copytree(finished.folder, folder)
    return Project(folder)
