"""The probes against their peers, through the public interface."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from layerscope.benchmarks import peers
from layerscope.benchmarks.gpu_probes import gpu_measurements
from layerscope.benchmarks.harness import OURS, Contender, Measurement, compare, is_installed
from layerscope.benchmarks.inputs import middle_layer, synthetic_features
from layerscope.benchmarks.memory import memory_measurement
from layerscope.console import say
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.feature_files import Features
from layerscope.numerics import float_products
from layerscope.numerics.backend import select_backend
from layerscope.numerics.shortlists import WIDEST_GROUPED, products_for
from layerscope.probes.choosing import DEFAULT_PROBES
from layerscope.probes.measures.kpca import FIT_ROWS, TEST_ROWS
from layerscope.profiling import probe_arrays

LIBRARIES = {"scikit-learn": "sklearn", "scikit-learn-intelex": "sklearnex", "faiss": "faiss"}
ABSOLUTE_TOLERANCES = {
    "nn_accuracy": 0.0005,
    "svm_accuracy": 0.002,
    "linear_accuracy": 0.002,
    "kpca_test_error": 0.005,
}
RELATIVE_TOLERANCE = 0.001
TUNED_TOLERANCE = 0.005
EQUAL_OBJECTIVE = 1e-4
LINEAR_TOLERANCES = (1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
MANY_ROWS = 500_000


class Work(NamedTuple):
    probes: tuple[str, ...]
    peers: Callable[[Features], list[Contender]]
    target: float
    linear_c: float | str = 1.0


def _using(peer: Callable[..., Any], *names: str, **settings: Any) -> Callable[..., Any]:
    return lambda features: [
        Contender(name, partial(peer, features, LIBRARIES[name], **settings), LIBRARIES[name])
        for name in names
    ]


def _linear_peers(features: Features) -> list[Contender]:
    """They get the loosest tolerance, from their default down, that reaches our objective."""
    tol = LINEAR_TOLERANCES[0]
    if is_installed("sklearn"):
        ours = _curve(_probe(features, ["linear"]), "linear_objective")[0]
        for tol in LINEAR_TOLERANCES:
            theirs = peers.linear(features, "sklearn", tol, threads=1)["linear_objective"]
            if theirs <= ours * (1 + EQUAL_OBJECTIVE):
                break
    on_all_threads = _using(peers.linear, "scikit-learn", "scikit-learn-intelex", tol=tol)
    on_one = _using(peers.linear, "scikit-learn", tol=tol, threads=1)
    return on_all_threads(features) + on_one(features)


def _kpca_peers(features: Features) -> list[Contender]:
    return [Contender("SciPy eigh, L-BFGS", partial(peers.kernel_analysis, features), "sklearn")]


WORKS = {
    "neighbours": Work(("knn", "boundary"), _using(peers.neighbours, *LIBRARIES), 5),
    "svm": Work(("svm",), _using(peers.svm, "scikit-learn", "scikit-learn-intelex"), 3),
    "contraction": Work(("contraction",), _using(peers.contraction, "scikit-learn"), 1),
    "linear": Work(("linear",), _linear_peers, 2),
    "tuned": Work(("linear",), _using(peers.tuned_linear, "scikit-learn"), 5, "auto"),
    "kpca": Work(("kpca",), _kpca_peers, 5),
}
OYALLON = ("neighbours", "svm", "contraction")


class Bundle(NamedTuple):
    """Probes in one run, against the sum of the fastest peer for each of `works`."""

    title: str
    probes: tuple[str, ...]
    works: tuple[str, ...]
    target: float


BUNDLES = {
    "oyallon": Bundle(
        "Oyallon's four probes", ("knn", "boundary", "svm", "contraction"), OYALLON, 3
    ),
    # The other default probes have no peer here, so their time counts only against layerscope.
    "default": Bundle(
        "The default probes", DEFAULT_PROBES, ("neighbours", "tuned", "contraction"), 5
    ),
}
# Inputs of other shapes, on which the target is the fastest peer's time.
SHAPES: dict[str, Callable[[], Features]] = {
    "500-rows": partial(synthetic_features, 500, 100, 32, 10),
    "5000-rows": partial(synthetic_features, 5_000, 1_000, 32, 10),
    "512-features": partial(synthetic_features, 5_000, 1_000, 512, 10),
    "2048-features": partial(synthetic_features, 5_000, 1_000, 2_048, 10),
    "2-classes": partial(synthetic_features, 10_000, 2_000, 32, 2),
    "100-classes": partial(synthetic_features, 10_000, 2_000, 32, 100),
    "1000-classes": partial(synthetic_features, 5_000, 500, 32, 1_000),
    "unbalanced": partial(synthetic_features, 20_000, 4_000, 32, 10, largest_share=0.9),
}
CASES = (*WORKS, *BUNDLES, *SHAPES, "many-rows", "memory", "gpu")


def check_cases(cases: Iterable[str], known: tuple[str, ...]) -> None:
    for case in cases:
        if case not in known:
            raise LayerscopeError(f"Unknown case {case!r}. {did_you_mean(case, known)}")


def benchmark_probes(
    cases: Iterable[str] | None = None,
    *,
    feature_file: Path | None = None,
    mnist: tuple[np.ndarray, np.ndarray] | None = None,
    device: str = "auto",
) -> Iterator[Measurement]:
    """Yield the lines of the table for `cases`, by default all of `CASES` that can run.

    The peers are CPU libraries, so against them layerscope runs on the CPU whatever the `device`.
    `feature_file` gives its middle layer, and `mnist` (images, labels) its last 10,000 digits.
    Seeded features stand in for either.
    """
    if cases is None:
        cases = [case for case in CASES if case != "gpu" or select_backend(device).on_gpu]
    cases = list(cases)
    check_cases(cases, CASES)
    if "gpu" in cases:
        select_backend("cuda")

    @cache
    def layer() -> Features:
        if feature_file:
            return middle_layer(feature_file)
        return synthetic_features(50_000, 10_000, 32, 10)

    @cache
    def on_target(name: str) -> list[Measurement]:
        features, real = (_digits(mnist), mnist) if name == "kpca" else (layer(), feature_file)
        return compare_work(
            name, features, "real" if real else "synthetic", _target(name, features)
        )

    _warm_up()
    for case in cases:
        say(f"Benchmark: {case}")
        if case in WORKS:
            yield from on_target(case)
        elif case in BUNDLES:
            yield from _bundled(BUNDLES[case], layer(), list(map(on_target, BUNDLES[case].works)))
        elif case == "memory":
            yield memory_measurement()
        elif case in SHAPES:
            features = SHAPES[case]()
            note = "90% in one class" if case == "unbalanced" else "synthetic"
            for name in (*OYALLON, "linear"):
                yield from compare_work(name, features, note, 1)
        elif case == "gpu":
            yield from gpu_measurements(layer(), _digits(mnist))
        else:
            yield from _many_rows(layer())


def _target(name: str, features: Features) -> float:
    """No wide rows can be skipped, so their search gains only from narrow products."""
    if name == "neighbours" and next(iter(features.train.values())).shape[1] > WIDEST_GROUPED:
        return 2 if products_for(select_backend("cpu")) is float_products else 4
    return WORKS[name].target


def _many_rows(features: Features) -> list[Measurement]:
    """It has no peers, since they would take too long. A smaller layer gives way to seeded rows."""
    note = "real"
    if len(features.train_labels) < MANY_ROWS:
        features, note = synthetic_features(MANY_ROWS, MANY_ROWS // 50, 32, 10), "synthetic"
    run = partial(_probe, features, WORKS["neighbours"].probes)
    return compare(_title("knn + boundary", features, note), run, [], np.equal)


def compare_work(name: str, features: Features, note: str, target: float) -> list[Measurement]:
    work = WORKS[name]
    return compare(
        _title(
            " + ".join(work.probes) + (", tuned" if work.linear_c == "auto" else ""), features, note
        ),
        partial(_probe, features, work.probes, work.linear_c),
        work.peers(features),
        partial(agrees, test_rows=len(features.test_labels)),
        target,
    )


def agrees(table: Any, answers: dict[str, Any], test_rows: int) -> bool:
    """Compare a peer's numbers with layerscope's table: whole curves, or their last points."""
    for metric, theirs in answers.items():
        ours = _curve(table, metric.removeprefix("tuned_"))[-np.size(theirs) :]
        if metric.startswith("tuned_"):
            # Two ways to choose among nearly equal values of C need not choose the same one.
            close = ours >= theirs - max(TUNED_TOLERANCE, 2 / test_rows)
        elif metric == "linear_objective":
            close = theirs * (1 - RELATIVE_TOLERANCE) <= ours <= theirs * (1 + EQUAL_OBJECTIVE)
        elif metric in ABSOLUTE_TOLERANCES:
            # On few test rows the tolerance is less than one row.
            close = np.abs(ours - theirs) <= max(ABSOLUTE_TOLERANCES[metric], 1 / test_rows) + 1e-12
        else:
            close = np.abs(ours - theirs) <= RELATIVE_TOLERANCE * np.abs(theirs)
        if not np.all(close):
            return False
    return True


def _curve(table: Any, metric: str) -> np.ndarray:
    return table[table["metric"] == metric].groupby("x", dropna=False)["value"].mean().to_numpy()


def _probe(features: Features, probes: Iterable[str], linear_c: float | str = 1.0) -> Any:
    return probe_arrays(
        *features, probes=list(probes), linear_c=linear_c, device="cpu", maps=False
    ).table


def _warm_up() -> None:
    """Load our compiled kernels and the peers' modules before any timing."""
    tiny = synthetic_features(600, 100, 8, 2)
    for name, work in WORKS.items():
        _probe(tiny, work.probes, work.linear_c)
        for peer in [] if name == "kpca" else work.peers(tiny):
            if is_installed(peer.needs):
                peer.run()


def _digits(mnist: tuple[np.ndarray, np.ndarray] | None) -> Features:
    if mnist is None:
        return synthetic_features(FIT_ROWS, TEST_ROWS, 784, 10)
    images, labels = (part[-(FIT_ROWS + TEST_ROWS) :] for part in mnist)
    pixels = images.reshape(len(images), -1).astype(np.float32) / 255
    fit = len(labels) // 4
    return Features({"pixels": pixels[:fit]}, labels[:fit], {"pixels": pixels[fit:]}, labels[fit:])


def _title(what: str, features: Features, note: str = "") -> str:
    rows, width = next(iter(features.train.values())).shape
    classes = len(np.unique(features.train_labels))
    shape = f"{rows:,} + {len(features.test_labels):,} × {width:,}, {classes:,} classes"
    return f"{what}: {shape}, {note}".removesuffix(", ")


def _bundled(
    bundle: Bundle, features: Features, parts: list[list[Measurement]]
) -> Iterator[Measurement]:
    run = partial(_probe, features, bundle.probes, "auto")
    (ours,) = compare(_title(bundle.title, features), run, [], np.equal)
    yield ours
    fastest = [line for part in parts for line in part if line.tool != OURS and line.target]
    total = Measurement(ours.work, "the fastest peer for each")
    if len(fastest) == len(parts) and ours.seconds:
        seconds = sum(line.seconds or 0 for line in fastest)
        agree = all(line.agrees for line in fastest)
        total = replace(
            total, seconds=seconds, ratio=seconds / ours.seconds, agrees=agree, target=bundle.target
        )
    yield total
