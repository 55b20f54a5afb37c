"""`layerscope ui`: MLflow and optuna-dashboard together."""

from typing import Annotated

import typer


def ui(
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    optuna_port: Annotated[int, typer.Option(min=1, max=65535)] = 8080,
) -> None:
    """Serve MLflow and optuna-dashboard on this machine alone, until Ctrl-C."""
    from layerscope.pipeline.paths import root
    from layerscope.tracking.dashboards import serve

    serve(root(), mlflow_port, optuna_port)
