"""`layerscope report`: saved profiles or tracked runs, side by side."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.outputs import REPORT_FILES, check_replaceable


def report(
    out: Annotated[Path, typer.Option(help="The folder for report.html and its figures.")],
    profiles: Annotated[
        list[Path] | None, typer.Argument(help="Folders of saved profiles, in place of MLflow.")
    ] = None,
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
    """Set saved profiles side by side, or else every tracked run that is selected."""
    check_replaceable(out, REPORT_FILES)
    if not profiles:
        _report_tracked(out, tracking_uri, run or [], where, experiment)
    elif tracking_uri or run or where or experiment:
        raise LayerscopeError("Give either folders of profiles, or options that select runs.")
    else:
        from layerscope import profiling

        profiling.report(profiles, out)
    say(f"The report is {out / 'report.html'}.")


def _report_tracked(
    out: Path, uri: str | None, runs: list[str], where: str, experiment: str
) -> None:
    from layerscope.tracking.client import connect, tracking_errors  # isort: skip
    from layerscope.reports.page import write_report
    from layerscope.studies import STUDIES
    from layerscope.tracking import location
    from layerscope.tracking.reading import fetch_runs

    uri = location.tracking_uri(Path.cwd(), uri)
    if (database := location.sqlite_path(uri)) and not database.exists():
        raise LayerscopeError(
            f"{database} does not exist. Run `dvc repro`, give --tracking-uri, or name the "
            "folders of saved profiles."
        )
    with tracking_errors():
        found = fetch_runs(connect(uri), runs, where, experiment)
    if not found:
        raise LayerscopeError(f"No run of layerscope in {uri} matches.")
    # The `mlflow` extra alone has no Optuna, and its report then no importances.
    if find_spec("optuna"):
        from layerscope.tracking.importances import add_importances

        add_importances(found)
    write_report(found, out, STUDIES)
