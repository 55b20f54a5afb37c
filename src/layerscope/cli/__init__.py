"""The `layerscope` command. Each command imports what it needs, so that `--help` is quick."""

import typer

from layerscope.cli.benchmark import benchmark, gpu_check
from layerscope.cli.probe import probe
from layerscope.cli.project import init, preset
from layerscope.cli.report import report
from layerscope.cli.ui import ui
from layerscope.environment import configure_own_process
from layerscope.errors import exit_on_user_error

app = typer.Typer(
    help="See what a deep network does to its data, layer by layer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (probe, report, init, preset, ui, benchmark, gpu_check):
    app.command()(command)


def main() -> None:
    configure_own_process()
    with exit_on_user_error():
        app()
