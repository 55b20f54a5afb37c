"""Commands that measure layerscope on this machine."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from layerscope.console import say
from layerscope.errors import LayerscopeError

# The last three download pretrained models.
OTHERS = ("training", "own-network", "monitor", "extraction", "command", "command-to-report")


def benchmark(
    cases: Annotated[
        list[str] | None, typer.Argument(help="Default: all that need no download.")
    ] = None,
    features: Annotated[
        Path | None, typer.Option(help="A feature file, whose middle layer is used.")
    ] = None,
    mnist: Annotated[Path | None, typer.Option(help="A folder with MNIST, for `kpca`.")] = None,
    texts: Annotated[Path | None, typer.Option(help="A table of real sentences.")] = None,
    images: Annotated[
        Path | None, typer.Option(help="A folder of real images, as train|test/CLASS/FILE.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Time layerscope and its peers on the same input, and check that their answers agree."""
    from layerscope.benchmarks.harness import describe_machine, markdown_table
    from layerscope.benchmarks.probes import CASES, benchmark_probes, check_cases
    from layerscope.datasets.official import load_built_in

    check_cases(cases or (), (*CASES, *OTHERS))
    digits = load_built_in("mnist", mnist, mnist) if mnist else None
    lines = list(
        benchmark_probes(
            [case for case in cases if case in CASES] if cases else None,
            feature_file=features,
            mnist=(digits.train_images, digits.train_labels) if digits else None,
            device=device,
        )
    )
    for case in [case for case in cases if case in OTHERS] if cases else OTHERS[:3]:
        say(f"Benchmark: {case}")
        lines += _with_torch(case, device, images, texts)
    print(describe_machine(), markdown_table(lines), sep="\n\n")
    if any(line.agrees is False for line in lines):
        raise LayerscopeError("An answer differs from a peer's.")


def _with_torch(case: str, device: str, images: Path | None, texts: Path | None) -> Iterable[Any]:
    from layerscope.benchmarks import commands, extraction, monitoring, training
    from layerscope.devices import torch_device

    if case == "training":
        return training.training_measurements(torch_device(device))
    if case == "own-network":
        return training.own_network_measurements(torch_device(device))
    if case == "monitor":
        return monitoring.monitor_measurements(torch_device(device))
    if case == "extraction":
        return extraction.in_python(texts)
    if case == "command":
        return commands.by_command(images, texts, "knn", target=2)
    return commands.by_command(images, texts, ",".join(commands.METRICS), target=3)


def gpu_check(
    parts: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None,
    out: Annotated[Path, typer.Option(help="The results file.")] = Path("gpu-check.json"),
    cifar10: Annotated[
        Path | None, typer.Option(help="A folder with CIFAR-10, to train on it as well.")
    ] = None,
) -> None:
    """Check parity, a tracked sweep and speed on a GPU. It needs no network."""
    from layerscope.benchmarks.host_check import check_host

    if not check_host("cuda", out, cifar10, parts or ()):
        raise LayerscopeError(
            f"A part failed, differed from the CPU or ran out of time: see {out}."
        )
    say(f"Every part ran, and the answers agree. The times are in {out}.")
