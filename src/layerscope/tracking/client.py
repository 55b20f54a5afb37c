"""Opening an MLflow store, and keeping a local one usable when its folder moves."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.file_utils import local_file_uri_to_path
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from layerscope.errors import LayerscopeError, without_credentials
from layerscope.tracking.databases import ensure_database
from layerscope.tracking.location import DATABASES, check_reachable, sqlite_path

DEFAULT_EXPERIMENT = "layerscope"
ARTIFACTS = "mlruns"


@contextmanager
def tracking_errors() -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError, RequestException, sqlite3.Error) as error:
        reason = " ".join(without_credentials(error).split())[:300]
        raise LayerscopeError(f"Tracking failed: {reason}") from None
    except ImportError as error:
        if "psycopg" not in f"{error} {error.__cause__}":
            raise
        raise LayerscopeError(
            f"{error.__cause__ or error}. For PostgreSQL, install layerscope's `postgres` extra "
            "and start the URI with postgresql+psycopg://."
        ) from None


def connect(uri: str) -> MlflowClient:
    check_reachable(uri)
    if path := sqlite_path(uri):
        artifacts = (path.parent / ARTIFACTS).as_uri()
        ensure_database(path, lambda new: SqlAlchemyStore(new, artifacts).engine.dispose())
        _follow_move(path)
    return MlflowClient(uri)


def experiment_id(client: MlflowClient, project: Path) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
    if client.tracking_uri.startswith("databricks") and not name.startswith("/"):
        raise LayerscopeError(
            "Databricks names an experiment by its path in the workspace. Set "
            "MLFLOW_EXPERIMENT_NAME to one, such as /Shared/layerscope."
        )
    if not client.get_experiment_by_name(name):
        # A server places artifacts itself. Otherwise MLflow would use the current folder.
        served = not client.tracking_uri.startswith(DATABASES)
        database = sqlite_path(client.tracking_uri)
        folder = (database.parent if database else project) / ARTIFACTS / DEFAULT_EXPERIMENT
        try:
            client.create_experiment(name, None if served else folder.as_uri())
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    if experiment.lifecycle_stage == LifecycleStage.DELETED:
        raise LayerscopeError(
            f"The MLflow experiment {name!r} is deleted. Set MLFLOW_EXPERIMENT_NAME to another "
            f"name, or run `mlflow experiments restore -x {experiment.experiment_id}`."
        )
    return experiment.experiment_id


def _follow_move(database: Path) -> None:
    """MLflow stores absolute artifact paths and has no call to change them."""
    here = database.parent / ARTIFACTS
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for (old,) in connection.execute("SELECT artifact_location FROM experiments").fetchall():
            before = Path(local_file_uri_to_path(old))
            if not before.is_absolute() or before.parent.name != ARTIFACTS or before.parent == here:
                continue
            is_projects = (
                before.name == DEFAULT_EXPERIMENT and database.with_name("dvc.yaml").exists()
            )
            # A database that was copied on its own keeps pointing at the artifacts that it has.
            if is_projects or (here / before.name).exists():
                for table, column in (
                    ("experiments", "artifact_location"),
                    ("runs", "artifact_uri"),
                ):
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1",
                        {"old": old, "new": (here / before.name).as_uri()},
                    )
