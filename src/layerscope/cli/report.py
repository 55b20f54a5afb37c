"""`layerscope report`: any tracked runs, side by side."""

from pathlib import Path
from typing import Annotated

import typer

from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.outputs import REPORT_FILES, check_replaceable


def report(
    out: Annotated[Path, typer.Option(help="The folder for report.html and its figures.")],
    tracking_uri: Annotated[
        str | None, typer.Option(help="Default: MLFLOW_TRACKING_URI, or else ./mlflow.db.")
    ] = None,
    run: Annotated[
        list[str] | None, typer.Option(help="The id or name of a run or a sweep. Repeat for more.")
    ] = None,
    where: Annotated[
        str, typer.Option("--filter", help="An MLflow filter: \"params.dataset = 'cifar10'\".")
    ] = "",
    experiment: Annotated[str, typer.Option(help="Default: all experiments.")] = "",
) -> None:
    """Build a report from MLflow alone. Without a selection it covers every run."""
    from layerscope.reports.page import write_report
    from layerscope.tracking import location
    from layerscope.tracking.client import connect, tracking_errors
    from layerscope.tracking.reading import fetch_runs

    check_replaceable(out, REPORT_FILES)
    uri = location.tracking_uri(Path.cwd(), tracking_uri)
    if (database := location.sqlite_path(uri)) and not database.exists():
        raise LayerscopeError(
            f"{database} does not exist. Run `dvc repro`, or give --tracking-uri."
        )
    with tracking_errors():
        runs = fetch_runs(connect(uri), run or [], where, experiment)
    if not runs:
        raise LayerscopeError(f"No run of layerscope in {uri} matches.")
    write_report(runs, out)
    say(f"The report is {out / 'report.html'}.")
