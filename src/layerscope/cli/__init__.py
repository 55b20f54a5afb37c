"""The `layerscope` command. Each command imports what it needs, so that `--help` is quick."""

import typer

from layerscope.cli.probe import probe
from layerscope.errors import exit_on_user_error

app = typer.Typer(
    help="See what a deep network does to its data, layer by layer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (probe,):
    app.command()(command)


@app.callback()
def _commands() -> None:
    pass


def main() -> None:
    with exit_on_user_error():
        app()
