"""Real servers on loopback, each for the length of a `with` block."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def kill_group(process, number=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


@contextmanager
def running(command, port=None, **options):
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            if port:
                wait_for(lambda: process.poll() is not None or listens(port))
                assert process.poll() is None, f"{command} did not start"
            yield process
        finally:
            kill_group(process)


@contextmanager
def postgres(password):
    """Yield a URI without a database name. There are the databases `mlflow` and `optuna`."""
    psycopg = pytest.importorskip("psycopg")
    programs = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not programs[0]:
        pytest.skip("PostgreSQL is not installed")
    initdb, port = Path(programs[0]), free_port()
    # It refuses to run as root.
    as_user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        if as_user:
            shutil.chown(folder, "postgres")
        setup = [initdb, "-D", "data", "-U", "team", "-A", "password", "--pwfile", "password", "-N"]
        subprocess.run([*setup, "-E", "UTF8"], cwd=folder, check=True, **as_user)
        serve = [initdb.with_name("postgres"), "-D", "data", "-h", HOST, "-p", port, "-k", "", "-F"]
        with running(serve, port, cwd=folder, **as_user) as server:
            address = f"team:{password}@{HOST}:{port}"

            def connected():
                with suppress(psycopg.OperationalError):
                    return psycopg.connect(f"postgresql://{address}/postgres", autocommit=True)

            with wait_for(connected) as connection:
                for name in ("mlflow", "optuna"):
                    connection.execute(f"CREATE DATABASE {name}")
            try:
                yield f"postgresql+psycopg://{address}"
            finally:
                server.send_signal(signal.SIGQUIT)
                server.wait()


@contextmanager
def mlflow_server(backend, folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", backend]
    command += ["--artifacts-destination", folder / "artifacts", "--workers", 1]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running([*command, "--host", HOST, "--port", port], port, cwd=folder, env=variables) as it:
        yield it


@contextmanager
def s3_bucket(name):
    """Yield the endpoint."""
    pytest.importorskip("moto.server")
    pytest.importorskip("dvc_s3")
    import boto3

    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", HOST, "-p", port], port):
        endpoint = f"http://{HOST}:{port}"
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(Bucket=name)
        yield endpoint
