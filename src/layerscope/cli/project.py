"""Commands that set up a project."""

from pathlib import Path
from typing import Annotated

import typer

from layerscope.console import say

PRESET_HELP = "quick, cpu, claims, gpu or paper."


def init(
    folder: Annotated[Path, typer.Argument(help="Where the project goes.")],
    preset: Annotated[str, typer.Option(help=PRESET_HELP)] = "quick",
) -> None:
    """Write a new DVC project, ready for `dvc repro`."""
    from layerscope.pipeline.presets import create_project

    create_project(folder, preset)
    say(f"Wrote a project to {folder}. Run `dvc repro` there.")


def preset(name: Annotated[str, typer.Argument(help=PRESET_HELP)]) -> None:
    """Switch params.yaml to a preset, and say what it will train."""
    from layerscope.pipeline.params import load_params
    from layerscope.pipeline.presets import describe_preset, switch_preset

    if backup := switch_preset(name):
        say(f"Your edited params.yaml is saved as {backup}.")
    say(f"params.yaml is now `{name}`, with your data, models, device and sweep sections kept.")
    say(describe_preset(name, load_params()))
