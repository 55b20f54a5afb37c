"""Serving the two web interfaces on loopback."""

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import ThreadingMixIn
from tempfile import TemporaryFile
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard
import psutil
from mlflow import MlflowClient
from optuna.storages import RDBStorage

from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.tracking.client import DEFAULT_EXPERIMENT, connect, experiment_id, tracking_errors
from layerscope.tracking.location import (
    DATABASES,
    LOCAL_ADDRESS,
    check_reachable,
    page_of,
    tracking_uri,
    web_address,
)
from layerscope.tracking.optuna_view import open_storage

HOST = "127.0.0.1"


def serve(project: Path, mlflow_port: int, optuna_port: int) -> None:
    uri = tracking_uri(project)
    if not (project / "params.yaml").exists() and not (project / "mlflow.db").exists():
        raise LayerscopeError(
            "This folder has no params.yaml and no mlflow.db. Run it in a project."
        )
    with tracking_errors():
        experiment = opening_experiment(connect(uri), project)
        storage = open_storage(project)
    # As for Ctrl-C, so that the server is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        if uri.startswith(DATABASES):
            uri = stack.enter_context(_mlflow_server(uri, _free(mlflow_port)))
        dashboard = stack.enter_context(_dashboard(storage, _free(optuna_port), uri))
        print(f"MLflow: {uri}/{page_of(experiment)}" if web_address(uri) else f"MLflow: {uri}")
        print(f"Optuna: http://{HOST}:{dashboard.server_port}")
        for study in storage.get_all_studies():
            if study.user_attrs.get("status") == "current":
                address = f"http://{HOST}:{dashboard.server_port}/dashboard/studies"
                print(f"  {study.study_name}: {address}/{study._study_id}")
        sys.stdout.flush()
        say("Ctrl-C stops them.")
        dashboard.serve_forever()


def opening_experiment(client: MlflowClient, project: Path) -> str:
    """Return the pipeline's experiment if it has runs, or else that of the latest run."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    ours = client.get_experiment_by_name(name or DEFAULT_EXPERIMENT)
    is_used = ours and client.search_runs([ours.experiment_id], max_results=1)
    if not name and not is_used and client.tracking_uri.startswith(DATABASES):
        every = [found.experiment_id for found in client.search_experiments()]
        for latest in client.search_runs(every, max_results=1):
            return latest.info.experiment_id
    return experiment_id(client, project)


def _free(port: int) -> int:
    """Return `port`, or any other if it is taken."""
    with socket.socket() as probe:
        if probe.connect_ex((HOST, port)) != 0:
            return port
    with socket.create_server((HOST, 0)) as spare:
        return spare.getsockname()[1]


class _ThreadingServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def _dashboard(storage: RDBStorage, port: int, mlflow: str) -> WSGIServer:
    def relinking(view: Callable[..., Any]) -> Callable[..., Any]:
        """Trials link to MLflow at its usual port, which may be another program's."""

        def answer(**arguments: Any) -> Any:
            if not isinstance(given := view(**arguments), dict):
                return given
            return json.loads(json.dumps(given).replace(f"{LOCAL_ADDRESS}/#/", f"{mlflow}/#/"))

        return answer

    app: Any = optuna_dashboard.wsgi(storage)
    app.install(relinking)
    return make_server(HOST, port, app, _ThreadingServer, _QuietHandler)


@contextmanager
def _mlflow_server(uri: str, port: int) -> Iterator[str]:
    # By default it starts 16 processes. The URI may hold a password, so it is not an argument.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    command = ["-m", "mlflow", "ui", "--workers", "1", "--host", HOST, "--port", str(port)]
    address = f"http://{HOST}:{port}"
    with TemporaryFile("w+") as log:
        server = psutil.Popen(
            [sys.executable, *command], env=os.environ | settings, stdout=log, stderr=log
        )
        try:
            while not _answers(address):
                if server.poll() is not None:
                    log.seek(0)
                    raise LayerscopeError(f"MLflow did not start: {log.read().strip()[-300:]}")
                time.sleep(0.2)
            yield address
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    process.kill()


def _answers(address: str) -> bool:
    with suppress(LayerscopeError):
        check_reachable(address)
        return True
    return False
