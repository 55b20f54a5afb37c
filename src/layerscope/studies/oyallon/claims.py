"""Verdicts O1 to O8, on the claims of Oyallon (2017)."""

import math
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from layerscope.profile import Profile
from layerscope.reports.statistics import Estimate, depth_correlation
from layerscope.reports.verdicts import (
    Check,
    Comparison,
    Verdict,
    best,
    clearly_above,
    clearly_below,
    judge,
    needs,
    unless_contradicted,
    with_slack,
    worst,
)
from layerscope.studies.oyallon.cohorts import PAPER_DEPTH, Architecture, Cohort

LARGEST_K = 30
FEWEST_FOR_A_MEDIAN = 10


class Curve(NamedTuple):
    """A value for each layer, with its standard error."""

    name: str
    values: np.ndarray
    errors: np.ndarray
    style: str


def verdicts(cohort: Cohort) -> list[Verdict]:
    profile = cohort.reference.profile if cohort.reference else None
    return _on_accuracy(cohort) + _on_geometry(profile) + [_on_depth(cohort)]


def _on_accuracy(cohort: Cohort) -> list[Verdict]:
    return [
        judge(
            "O1",
            "Accuracy rises with the width K.",
            "Over three or more widths no step is clearly down, and the widest is clearly above "
            "the narrowest.",
            _rises_with_width(cohort),
        ),
        judge(
            "O2a",
            "An almost linear network (k = 0) is poor.",
            "Degree 0 is clearly below degree 1, at every width that has both.",
            list(_linear_is_poor(cohort)) or [needs("degrees 0 and 1 at one width")],
        ),
        judge(
            "O2b",
            "Accuracy reaches a plateau from k/K = 0.6.",
            "All degrees from 0.6 lie clearly within 2 points of the best, at every width that "
            "has two or more of them.",
            list(_plateau(cohort)) or [needs("two degrees from 0.6 up at one width")],
        ),
        judge(
            "O2c",
            "The best degree need not be 1.",
            "At some width, some degree is clearly above degree 1.",
            list(_beats_full_degree(cohort))
            or [needs("degree 1 and a degree between 0 and 1 at one width")],
            one_is_enough=True,
        ),
        judge(
            "O3",
            "A discontinuous, expansive non-linearity still classifies well.",
            "At equal K, signed_sqrt is clearly above k = 0 and clearly less than 7 points below "
            "ReLU.",
            list(_signed_sqrt(cohort))
            or [needs("signed_sqrt, degree 0 and degree 1 at one width")],
        ),
    ]


def _rises_with_width(cohort: Cohort) -> Iterator[Check | Comparison]:
    cells = [cell for cell in cohort.full_degree if cell in cohort.accuracy]
    if len(cells) < 3:
        yield needs(f"three widths at degree 1, and has {len(cells)}")
        return
    widths = [(f"K = {cell.width}:", cohort.accuracy[cell]) for cell in cells]
    for narrow, wide in pairwise(widths):
        yield unless_contradicted(clearly_above(f"Step to {wide[0]}", wide[1], *narrow))
    name, widest = widths[-1]
    yield clearly_above(f"Widest, {name}", widest, *widths[0])


def _accuracy_by_k(cohort: Cohort) -> Iterator[tuple[int, dict[int, Estimate]]]:
    for width, cells in cohort.by_width.items():
        yield width, {cell.k: cohort.accuracy[cell] for cell in cells if cell in cohort.accuracy}


def _linear_is_poor(cohort: Cohort) -> Iterator[Check | Comparison]:
    for width, by_k in _accuracy_by_k(cohort):
        if 0 in by_k and width in by_k:
            yield clearly_below(f"K = {width}, degree 0:", by_k[0], "degree 1:", by_k[width])


def _plateau_start(width: int) -> int:
    """Degree 0.6 is trained as k = floor(0.6 K). That k counts if its k/K still rounds to 0.6."""
    k = 6 * width // 10
    return k if 100 * k >= 55 * width else k + 1


def _plateau(cohort: Cohort) -> Iterator[Check | Comparison]:
    for width, by_k in _accuracy_by_k(cohort):
        start = _plateau_start(width)
        plateau = {k: accuracy for k, accuracy in by_k.items() if k >= start}
        if len(plateau) >= 2:
            yield worst(
                with_slack(clearly_above(f"K = {width}, k = {k}:", own, f"k = {j}:", other), 2)
                for k, own in plateau.items()
                for j, other in by_k.items()
                if j != k
            )


def _beats_full_degree(cohort: Cohort) -> Iterator[Check | Comparison]:
    for width, by_k in _accuracy_by_k(cohort):
        if width in by_k and any(0 < k < width for k in by_k):
            full = by_k.pop(width)
            yield best(
                clearly_above(f"K = {width}, k = {k}:", rival, "degree 1:", full)
                for k, rival in by_k.items()
            )


def _signed_sqrt(cohort: Cohort) -> Iterator[Check | Comparison]:
    for cell, accuracy in cohort.accuracy.items():
        linear, relu = (
            cohort.accuracy.get(Architecture(cell.width, k, cell.depth)) for k in (0, cell.width)
        )
        if cell.nonlinearity == "signed_sqrt" and linear and relu:
            name = f"K = {cell.width}, signed_sqrt:"
            yield clearly_above(name, accuracy, "k = 0:", linear)
            yield with_slack(clearly_above(name, accuracy, "ReLU:", relu), 7)


def _on_depth(cohort: Cohort) -> Verdict:
    checks = [
        clearly_below(
            f"K = {cell.width}, k = {cell.k}, {cell.depth} layers:",
            accuracy,
            f"degree 1, {PAPER_DEPTH} layers:",
            usual,
        )
        for cell, accuracy in cohort.accuracy.items()
        if cell.depth > PAPER_DEPTH and cell.k < _plateau_start(cell.width)
        if (usual := cohort.accuracy.get(Architecture(cell.width, cell.width)))
    ]
    return judge(
        "O8",
        "More depth does not make up for a low degree.",
        "Every deeper network with a degree below 0.6 stays clearly below 13 layers at degree 1.",
        checks or [needs("a deeper network of degree below 0.6, and 13 layers at degree 1")],
    )


def _on_geometry(profile: Profile | None) -> list[Verdict]:
    spreads = _spreads(profile)
    return [
        judge(
            "O4",
            "1-NN and SVM accuracy rise with depth, 1-NN close behind.",
            "Both end clearly higher, with a Spearman's ρ with depth of at least 0.9, and the SVM "
            "leads by clearly less than 15 points on average.",
            _classifiers_improve(profile),
        ),
        judge(
            "O5a",
            "Class variance and intra-class distance fall with depth overall.",
            "The class means of both end clearly lower, with a Spearman's ρ with depth of at most "
            "−0.5.",
            [_trend(curve, -0.5) for curve in spreads] or [needs("the contraction probe")],
        ),
        judge(
            "O5b",
            "Classes contract most at the last layer.",
            "The last step is clearly the largest fall in the class means of both.",
            list(map(_falls_most_at_the_end, spreads)) or [needs("the contraction probe")],
        ),
        judge(
            "O6",
            "Local support vectors lie farther from their neighbour than other points do.",
            "Their median distance is clearly larger at every layer that has both kinds of point.",
            [_support_lies_farther(profile)],
        ),
        judge(
            "O7a",
            "The set Γᵏ of local support vectors shrinks with depth.",
            "Γ¹ and Γ³⁰ end clearly smaller, with a Spearman's ρ with depth of at most −0.9.",
            _boundary_shrinks(profile),
        ),
        judge(
            "O7b",
            "Γᵏ settles at a smaller k in deeper layers.",
            "Γᵏ comes within 5% of Γ³⁰ at a clearly smaller k in the last layer than in the "
            "first, and that k has a Spearman's ρ with depth of at most −0.5.",
            [_settles_sooner(profile)],
        ),
    ]


def _whole(profile: Profile | None, metric: str, x: float | None = None) -> np.ndarray | None:
    """Return a curve that can show a trend: three or more layers, and none missing."""
    if profile is None or len(profile.layers) < 3:
        return None
    curve = profile.values(metric, x)
    return curve if np.isfinite(curve).all() else None


def _trend(curve: Curve, threshold: float) -> Comparison:
    """A positive threshold asks for a rise, a negative one for a fall.

    Noise alone can spoil ρ, so a miss counts against the claim only with a clear move backwards.
    """
    name, values, errors, style = curve
    rho, sign, last = depth_correlation(values), np.sign(threshold), len(values) - 1
    strength = "it is flat" if np.isnan(rho) else f"ρ = {rho:.2f}"
    overall = f"{name} goes from {values[0]:{style}} to {values[-1]:{style}}; {strength}"

    def move(a: int, b: int, numbers: str) -> Comparison:
        margin, error = sign * (values[b] - values[a]), math.hypot(errors[a], errors[b])
        return Comparison(margin, error, numbers, in_points=style.endswith("%"))

    if sign * rho >= abs(threshold):
        return move(0, last, overall)
    said = "{}. Its worst move is from {:{style}} at layer {} to {:{style}} at layer {}"
    return worst(
        move(a, b, said.format(overall, values[a], a + 1, values[b], b + 1, style=style))
        for a, b in combinations(range(last + 1), 2)
    )


def _accuracies(profile: Profile | None, metric: str, name: str) -> Curve | None:
    if profile is None or (shares := _whole(profile, metric)) is None:
        return None
    return Curve(name, shares, np.sqrt(shares * (1 - shares) / profile.test_rows), ".1%")


def _classifiers_improve(profile: Profile | None) -> Iterator[Check | Comparison]:
    knn = _accuracies(profile, "nn_accuracy", "1-NN")
    svm = _accuracies(profile, "svm_accuracy", "The SVM")
    yield _trend(knn, 0.9) if knn else needs("the knn probe")
    yield _trend(svm, 0.9) if svm else needs("the svm probe")
    if knn and svm:
        # All layers are scored on the same rows, so averaging them may remove no noise.
        gap, error = np.mean(svm.values - knn.values), np.mean(np.hypot(svm.errors, knn.errors))
        numbers = f"The SVM leads by {100 * gap:.1f} points on average, where the limit is 15"
        yield Comparison(0.15 - gap, error, numbers)


def _spreads(profile: Profile | None) -> list[Curve]:
    distance = _whole(profile, "intra_class_distance")
    if profile is None or distance is None or _whole(profile, "class_variance") is None:
        return []
    variance = profile.pivot("class_variance", "label", "max").mean(axis="columns").to_numpy()
    # These bound the errors for Gaussian classes of equal size, whatever their rank.
    relative = 1 / math.sqrt(profile.train_rows)
    return [
        Curve("Class variance", variance, variance * relative * math.sqrt(2), ".3g"),
        Curve("Intra-class distance", distance, distance * relative, ".3g"),
    ]


def _falls_most_at_the_end(curve: Curve) -> Comparison:
    steps = np.diff(np.eye(len(curve.values)), axis=0)  # each as weights on the layers
    said = f"{curve.name} changes by {steps[-1] @ curve.values:+.3g} at the last layer"

    def beats(step: np.ndarray, numbers: str) -> Comparison:
        weights = step - steps[-1]
        error = math.hypot(*weights * curve.errors)
        return Comparison(weights @ curve.values, error, numbers, in_points=False)

    earlier = [
        beats(step, f"{said}, and by {step @ curve.values:+.3g} into layer {at + 2}")
        for at, step in enumerate(steps[:-1])
    ]
    return worst([*earlier, beats(0 * steps[-1], said)])


def _median(profile: Profile, metric: str, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each layer's median, and its standard error from the percentiles around it."""
    table, errors = profile.pivot(metric), np.full(len(counts), np.inf)
    for at in np.flatnonzero(counts >= FEWEST_FOR_A_MEDIAN) if profile.has(metric) else ():
        # Mutual neighbours share their distance, so only half of the rows count.
        reach = 100 / math.sqrt(counts[at] / 2)
        low, high = np.interp([50 - reach, 50 + reach], table.columns, table.iloc[at])
        errors[at] = (high - low) / 4
    return profile.values(metric, 50), errors


def _support_lies_farther(profile: Profile | None) -> Check | Comparison:
    if profile is None:
        return needs("the boundary probe")
    counts = profile.values("local_support_vectors", 1)
    support, error = _median(profile, "support_distance_cdf", counts)
    interior, other_error = _median(profile, "interior_distance_cdf", profile.train_rows - counts)
    leads = support - interior
    if not len(measured := np.flatnonzero(np.isfinite(leads))):
        return needs("the boundary probe, and a layer with both kinds of point")
    return worst(
        Comparison(
            leads[at],
            math.hypot(error[at], other_error[at]),
            f"Larger at {np.sum(leads > 0)} of {len(measured)} layers. The weakest case is "
            f"{profile.layers[at]}: {support[at]:.3g} against {interior[at]:.3g}",
            in_points=False,
        )
        for at in measured
    )


def _boundary_shrinks(profile: Profile | None) -> Iterator[Check | Comparison]:
    for name, k in (("Γ¹", 1), ("Γ³⁰", LARGEST_K)):
        if profile is None or (sizes := _whole(profile, "local_support_vectors", k)) is None:
            yield needs(f"{name} from the boundary probe")
        else:
            # Twice the binomial variance, since mutual neighbours enter the set together.
            errors = np.sqrt(2 * sizes * (1 - sizes / profile.train_rows))
            yield _trend(Curve(name, sizes, errors, ",.0f"), -0.9)


def _settles_sooner(profile: Profile | None) -> Check | Comparison:
    if profile is None or (final := _whole(profile, "local_support_vectors", LARGEST_K)) is None:
        return needs("Γ³⁰ from the boundary probe")
    excess, allowed = profile.pivot("local_support_vectors").sub(final, axis="index"), final / 20
    # The rows yet to leave are a count, whose noise moves the k at which few enough are left.
    noise = 2 * np.sqrt(2 * allowed + 1)
    early, at, late = (
        excess.le(np.maximum(limit, 0), axis="index").idxmax(axis="columns").to_numpy()
        for limit in (allowed + noise, allowed, allowed - noise)
    )
    errors = np.maximum(np.maximum(at - early, late - at), 1) / 2
    return _trend(Curve("The k at which Γᵏ settles", at, errors, ".0f"), -0.5)
