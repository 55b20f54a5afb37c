"""`layerscope probe`: a depth profile of a model on some data, or of a feature file."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from layerscope.errors import LayerscopeError
from layerscope.outputs import PROFILE_FILES, check_replaceable
from layerscope.privacy import without_folders

MODEL = "With --model"
DOWNLOADS = Path("data", "downloads")


def probe(
    out: Annotated[Path, Option(help="Folder for metrics.csv, samples.csv and report.html.")],
    features: Annotated[Path | None, Option(help="An .npz of features, layer by layer.")] = None,
    model: Annotated[
        str | None, Option(help="torchvision:NAME, timm:NAME or module:function.")
    ] = None,
    data: Annotated[
        str | None,
        Option(help="A built-in set, class folders of images, or an .npz.", rich_help_panel=MODEL),
    ] = None,
    weights: Annotated[
        Path | None, Option(help="A state dict or .safetensors file.", rich_help_panel=MODEL)
    ] = None,
    layers: Annotated[
        str | None,
        Option(help="Names or globs, with commas. Default: the blocks.", rich_help_panel=MODEL),
    ] = None,
    pool: Annotated[
        str | None, Option(help="mean (the default), flatten or cls.", rich_help_panel=MODEL)
    ] = None,
    skip_tokens: Annotated[
        int | None,
        Option(min=0, help="Class and register tokens to leave out.", rich_help_panel=MODEL),
    ] = None,
    layout: Annotated[
        str | None,
        Option(help="Axes, such as BHWC, if the model does not show them.", rich_help_panel=MODEL),
    ] = None,
    output: Annotated[
        str | None,
        Option(help="The key to take where a layer gives a dict.", rich_help_panel=MODEL),
    ] = None,
    size: Annotated[
        int | None,
        Option(min=1, help="First scale and crop images to this square.", rich_help_panel=MODEL),
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=1, help="Default: 16.", rich_help_panel=MODEL)
    ] = None,
    baseline: Annotated[
        bool, Option("--baseline", help="Add the model, untrained.", rich_help_panel=MODEL)
    ] = False,
    probes: Annotated[
        str | None, Option(help="Names, with commas. Default: all but svm and kpca.")
    ] = None,
    max_rows: Annotated[
        int | None, Option(min=2, help="Probe a seeded, stratified sample of each split.")
    ] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    seed: Annotated[int, Option(min=0, help="For the split, the sample and the baseline.")] = 0,
    name: Annotated[str | None, Option(help="What the report and MLflow call it.")] = None,
    track: Annotated[bool, Option("--track", help="Also log the profile to MLflow.")] = False,
    upload_images: Annotated[
        bool, Option("--upload-images", help="Send thumbnails and paths to a remote server too.")
    ] = False,
) -> None:
    """Profile a model's layers on some data, or the layers of a feature file."""
    from layerscope.console import say
    from layerscope.probes.names import check_probe_names

    shared: dict[str, Any] = {"device": device, "seed": seed, "max_rows": max_rows}
    shared["probes"] = check_probe_names(probes)
    for_model: dict[str, Any] = {
        "layers": None if layers is None else [layer.strip() for layer in layers.split(",")],
        "pool": pool,
        "skip_tokens": skip_tokens,
        "layout": layout,
        "output": output,
        "size": size,
        "batch_size": batch_size,
        "baseline": baseline or None,
    }
    for_model = {option: value for option, value in for_model.items() if value is not None}
    if upload_images and not track:
        raise LayerscopeError("--upload-images goes with --track.")
    check_replaceable(out, [name for name in PROFILE_FILES if baseline or name != "baseline.csv"])
    if features and not (model or data or weights):
        if for_model:
            raise LayerscopeError(f"--{next(iter(for_model)).replace('_', '-')} needs --model.")
        from layerscope.api.arrays import probe_arrays
        from layerscope.feature_files import read_features

        profile = probe_arrays(*read_features(features), name=name or features.stem, **shared)
    elif model and data and not features:
        from layerscope.datasets.catalogue import BUILT_IN
        from layerscope.datasets.sources import open_source

        if data in BUILT_IN and Path(data).exists():
            say(f"Using the folder ./{data}, and not the built-in set of that name.")
            data = f"./{data}"
        source = open_source(data, seed=seed, downloads=DOWNLOADS)
        from layerscope.api.sources import probe_source

        name = name or f"{without_folders(model)} on {source.name}"
        profile = probe_source(model, weights, source, name=name, **shared, **for_model)
    else:
        raise LayerscopeError("Give either --features FILE, or --model SPEC and --data SOURCE.")
    profile.save(out)
    typer.echo(profile)
    say(f"Wrote {out / 'report.html'}, metrics.csv and samples.csv.")
    if track:
        say(f"Logged MLflow run {profile.log_to_mlflow(images=upload_images or None)}.")
