"""Commands that measure layerscope on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from layerscope.console import say
from layerscope.errors import LayerscopeError


def benchmark(
    cases: Annotated[list[str] | None, typer.Argument(help="Default: all of them.")] = None,
    features: Annotated[
        Path | None, typer.Option(help="A feature file, whose middle layer is used.")
    ] = None,
    mnist: Annotated[Path | None, typer.Option(help="A folder with MNIST, for `kpca`.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Time layerscope and its peers on the same input, and check that their answers agree."""
    from layerscope.benchmarks.harness import describe_machine, markdown_table
    from layerscope.benchmarks.probes import CASES, benchmark_probes, check_cases
    from layerscope.datasets.official import load_built_in

    check_cases(cases or (), (*CASES, "training"))
    digits = load_built_in("mnist", mnist, mnist) if mnist else None
    lines = list(
        benchmark_probes(
            [case for case in cases if case in CASES] if cases else None,
            feature_file=features,
            mnist=(digits.train_images, digits.train_labels) if digits else None,
            device=device,
        )
    )
    if not cases or "training" in cases:
        from layerscope.benchmarks.training import training_measurements
        from layerscope.devices import torch_device

        say("Benchmark: training")
        lines += training_measurements(torch_device(device))
    print(describe_machine(), markdown_table(lines), sep="\n\n")
    if any(line.agrees is False for line in lines):
        raise LayerscopeError("An answer differs from a peer's.")


def gpu_check(
    out: Annotated[Path, typer.Option(help="The results file.")] = Path("gpu-check.json"),
    cifar10: Annotated[
        Path | None, typer.Option(help="A folder with CIFAR-10, to train K = 512 as well.")
    ] = None,
) -> None:
    """Check parity, a tracked sweep and speed on a GPU. It is offline, and stops at 8 minutes."""
    from layerscope.benchmarks.host_check import check_host

    if not check_host("cuda", out, cifar10):
        raise LayerscopeError(
            f"A part failed, differed from the CPU or ran out of time: see {out}."
        )
    say(f"Every part ran, and the answers agree. The times are in {out}.")
