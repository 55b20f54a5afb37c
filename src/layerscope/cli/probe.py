"""`layerscope probe`: a depth profile of a model on some data, or of a feature file."""

import inspect
from contextlib import suppress
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from layerscope.errors import LayerscopeError
from layerscope.options import PROBING, Options, options_of
from layerscope.outputs import PROFILE_FILES, check_replaceable

MODEL = "With --model"
DOWNLOADS = Path("data", "downloads")


def probe(
    out: Annotated[Path, Option(help="Folder for metrics.csv, samples.csv and report.html.")],
    features: Annotated[Path | None, Option(help="An .npz of features, layer by layer.")] = None,
    model: Annotated[
        str | None, Option(help="hf:NAME, timm:NAME, torchvision:NAME or module:function.")
    ] = None,
    data: Annotated[
        str | None,
        Option(
            help="A table, class folders of images, an .npz or a built-in set.",
            rich_help_panel=MODEL,
        ),
    ] = None,
    weights: Annotated[
        Path | None, Option(help="A state dict or .safetensors file.", rich_help_panel=MODEL)
    ] = None,
    size: Annotated[
        int | None,
        Option(min=1, help="First scale and crop images to this square.", rich_help_panel=MODEL),
    ] = None,
    track: Annotated[bool, Option("--track", help="Also log the profile to MLflow.")] = False,
    upload_images: Annotated[
        bool, Option("--upload-images", help="Send thumbnails and file names to a server too.")
    ] = False,
    **written: Any,
) -> None:
    """Profile a model's layers on some data, or the layers of a feature file."""
    from layerscope.console import say
    from layerscope.probes.choosing import chosen_probes

    given = {name: _parsed(name, text) for name, text in written.items() if text is not None}
    options = Options(**given)
    chosen_probes(options)
    if upload_images and not track:
        raise LayerscopeError("--upload-images goes with --track.")
    if track:
        import mlflow  # noqa: F401 (If its extra is missing, say so before the long work.)
    check_replaceable(out, [f for f in PROFILE_FILES if options.baseline or f != "baseline.csv"])
    if features and not (model or data or weights):
        for_arrays = {option.name for option in options_of(PROBING)}
        if others := [name for name in [*given, *["size"] * bool(size)] if name not in for_arrays]:
            raise LayerscopeError(f"{_flag(others[0])} needs --model.")
        from layerscope.feature_files import read_features
        from layerscope.profiling import profile_of

        named = replace(options, name=options.name or features.stem)
        profile = profile_of([read_features(features)], {}, named)
    elif model and data and not features:
        from layerscope.datasets.catalogue import BUILT_IN
        from layerscope.datasets.sources import open_source

        if data in BUILT_IN and Path(data).exists():
            say(f"Using the folder ./{data}, and not the built-in set of that name.")
            data = f"./{data}"
        source = open_source(data, options, size=size, downloads=DOWNLOADS)
        for note in source.notes:
            say(note)
        from layerscope.capture.sources import probe_source
        from layerscope.devices import keep_freed_memory

        keep_freed_memory()
        profile = probe_source(model, weights, source, options)
    else:
        raise LayerscopeError("Give either --features FILE, or --model SPEC and --data SOURCE.")
    profile.save(out)
    typer.echo(profile)
    say(f"Wrote {out / 'report.html'}, metrics.csv and samples.csv.")
    if track:
        say(f"Logged MLflow run {profile.log_to_mlflow(images=upload_images or None)}.")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parsed(name: str, text: Any) -> Any:
    """Lists are written with commas. An option that takes a number or a word gets the number."""
    written = WRITTEN[name].metadata["written"]
    if written is list:
        return [item.strip() for item in text.split(",") if item.strip()]
    if isinstance(written, tuple):
        with suppress(ValueError):
            return written[0](text)
    return text


def _as_parameter(option: Field[Any]) -> inspect.Parameter:
    written, about = option.metadata["written"], option.metadata["help"]
    default = f" Default: {option.default}." if option.default else ""
    panel = None if PROBING in option.metadata["steps"] else MODEL
    about += " Separate them by commas." if written is list else default
    names = _flag(option.name) + (f"/--no-{option.name}" if option.default is True else "")
    flag = Option(names, help=about, rich_help_panel=panel, show_default=False)
    kind: Any = written if written in (bool, int, float) else str
    annotation = Annotated[kind | None, flag]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


WRITTEN = {option.name: option for option in fields(Options) if option.metadata["written"]}
_parameters = [*inspect.signature(probe).parameters.values()][:-1]
_parameters += map(_as_parameter, WRITTEN.values())
probe.__signature__ = inspect.Signature(_parameters)  # type: ignore[attr-defined]
probe.__annotations__ = {parameter.name: parameter.annotation for parameter in _parameters}
