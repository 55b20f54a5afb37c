"""Which MLflow store is meant, and whether it answers. It does not import MLflow."""

import os
import socket
from http.client import HTTPException
from pathlib import Path
from ssl import SSLError
from urllib.error import URLError
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

from sqlalchemy import URL, make_url

from layerscope.errors import LOGIN, LayerscopeError, without_credentials

SQLITE = "sqlite:///"
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
# Where `mlflow ui` and `layerscope ui` serve a database by default.
LOCAL_ADDRESS = "http://127.0.0.1:5000"
CONNECT_SECONDS = 4
DEFAULT_PORTS = {"postgresql": 5432, "mysql": 3306, "mssql": 1433}


def resolve_uri(uri: str, folder: Path) -> str:
    """Anchor a relative SQLite path at `folder`, and move a server's login into the environment.

    MLflow repeats the URI in its messages and logs, so the login must not stay in it.
    """
    if uri.startswith(SQLITE):
        url = make_url(uri)
        return url.set(database=(folder / str(url.database)).as_posix()).render_as_string()
    if "://" not in uri and not uri.startswith(("databricks", "arn:")):
        raise LayerscopeError(
            f"{without_credentials('://' + uri)[3:]!r} is not a tracking URI. "
            "Write http://HOST:PORT for a server or sqlite:///FILE for a database."
        )
    if not uri.startswith(("http://", "https://")) or not (login := LOGIN.search(uri)):
        return uri
    user, _, password = login[1].partition(":")
    os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(user)
    os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(password)
    return LOGIN.sub("", uri, count=1)


def tracking_uri(folder: Path, given: str | None = None) -> str:
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
    return resolve_uri(uri.strip(), folder)


def web_address(uri: str) -> str | None:
    """Return where a browser finds this store. A managed service has its own way in."""
    if uri.startswith(("http://", "https://")):
        return without_credentials(uri).rstrip("/")
    return LOCAL_ADDRESS if uri.startswith(DATABASES) else None


def page_of(experiment: str, below: str = "") -> str:
    """Without the query, MLflow opens its view for generative AI."""
    return f"#/experiments/{experiment}/runs{below}?workflowType=machine_learning"


def optuna_uri(folder: Path) -> str:
    """It comes from the environment, so that a password never enters params.yaml or dvc.lock."""
    return resolve_uri(os.environ.get("OPTUNA_STORAGE") or f"{SQLITE}optuna.db", folder)


def sqlite_path(uri: str) -> Path | None:
    return Path(str(make_url(uri).database)).absolute() if uri.startswith(SQLITE) else None


def sqlite_uri(path: Path) -> str:
    """In a URI, the `%`, `?` and `#` of a folder's name mean something else."""
    return URL.create("sqlite", database=path.as_posix()).render_as_string()


def check_reachable(uri: str) -> None:
    """Fail within seconds, where MLflow's retries would take minutes."""
    scheme = uri.partition(":")[0].partition("+")[0]
    try:
        parts = urlsplit(without_credentials(uri))
        if scheme in ("http", "https"):
            _ask_for_health(parts.geturl())
        elif scheme in DEFAULT_PORTS and parts.hostname:
            address = parts.hostname, parts.port or DEFAULT_PORTS[scheme]
            socket.create_connection(address, CONNECT_SECONDS).close()
    except (OSError, ValueError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise LayerscopeError(
            f"Cannot reach {without_credentials(uri)} ({cause}). Start that server, or unset the "
            "variable that names it to track in the project's folder."
        ) from error


def _ask_for_health(uri: str) -> None:
    try:
        urlopen(f"{uri.rstrip('/')}/health", timeout=CONNECT_SECONDS).close()
    except URLError as error:
        # A request for a login, or a certificate that only MLflow is set to trust, is an answer.
        if getattr(error, "code", 500) >= 500 and not isinstance(error.reason, SSLError):
            raise
