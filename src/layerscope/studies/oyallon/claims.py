"""Verdicts O1 to O8, on the claims of Oyallon (2017)."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from layerscope.profile import Profile
from layerscope.reports.statistics import Estimate, depth_correlation
from layerscope.reports.verdicts import (
    Check,
    Verdict,
    clearly_above,
    clearly_below,
    compared,
    judge,
    needs,
)
from layerscope.studies.oyallon.cohorts import PAPER_DEPTH, Architecture, Cohort

LARGEST_K = 30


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
            "All degrees from 0.6 lie within 2 points of the best, at every width that has two "
            "or more of them.",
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
            "At equal K, signed_sqrt is clearly above k = 0 and at most 7 points below ReLU.",
            list(_signed_sqrt(cohort))
            or [needs("signed_sqrt, degree 0 and degree 1 at one width")],
        ),
    ]


def _rises_with_width(cohort: Cohort) -> Iterator[Check]:
    cells = [cell for cell in cohort.full_degree if cell in cohort.accuracy]
    if len(cells) < 3:
        yield needs(f"three widths at degree 1, and has {len(cells)}")
        return
    widths = [(f"K = {cell.width}:", cohort.accuracy[cell]) for cell in cells]
    for narrow, wide in pairwise(widths):
        yield Check(not narrow[1].clearly_above(wide[1]), f"Step to {compared(*wide, *narrow)}")
    name, widest = widths[-1]
    yield clearly_above(f"Widest, {name}", widest, *widths[0])


def _accuracy_by_k(cohort: Cohort) -> Iterator[tuple[int, dict[int, Estimate]]]:
    for width, cells in cohort.by_width.items():
        yield width, {cell.k: cohort.accuracy[cell] for cell in cells if cell in cohort.accuracy}


def _linear_is_poor(cohort: Cohort) -> Iterator[Check]:
    for width, by_k in _accuracy_by_k(cohort):
        if 0 in by_k and width in by_k:
            yield clearly_below(f"K = {width}, degree 0:", by_k[0], "degree 1:", by_k[width])


def _plateau_start(width: int) -> int:
    """Degree 0.6 is trained as k = floor(0.6 K). That k counts if its k/K still rounds to 0.6."""
    k = 6 * width // 10
    return k if 100 * k >= 55 * width else k + 1


def _plateau(cohort: Cohort) -> Iterator[Check]:
    for width, by_k in _accuracy_by_k(cohort):
        start = _plateau_start(width)
        plateau = {k: accuracy for k, accuracy in by_k.items() if k >= start}
        if len(plateau) >= 2:
            best = max(by_k, key=lambda k: by_k[k].mean)
            worst = min(plateau, key=lambda k: by_k[k].mean)
            gap = _points(by_k[best].mean - by_k[worst].mean)
            yield Check(
                gap <= 2,
                f"K = {width}: the lowest of {len(plateau)} degrees from k = {start} is "
                f"{by_k[worst]} at k = {worst}, {gap:.1f} points below the best, {by_k[best]} "
                f"at k = {best}.",
            )


def _beats_full_degree(cohort: Cohort) -> Iterator[Check]:
    for width, by_k in _accuracy_by_k(cohort):
        if width in by_k and any(0 < k < width for k in by_k):
            full = by_k.pop(width)
            rival = max(by_k, key=lambda k: (by_k[k].clearly_above(full), by_k[k].mean))
            yield clearly_above(f"K = {width}, k = {rival}:", by_k[rival], "degree 1:", full)


def _signed_sqrt(cohort: Cohort) -> Iterator[Check]:
    for cell, accuracy in cohort.accuracy.items():
        linear, relu = (
            cohort.accuracy.get(Architecture(cell.width, k, cell.depth)) for k in (0, cell.width)
        )
        if cell.nonlinearity == "signed_sqrt" and linear and relu:
            name = f"K = {cell.width}, signed_sqrt:"
            yield clearly_above(name, accuracy, "k = 0:", linear)
            close = _points(relu.mean - accuracy.mean) <= 7
            yield Check(close, compared(name, accuracy, "ReLU:", relu))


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
            "Spearman's ρ with depth is at least 0.9 for both, and the SVM leads by at most "
            "15 points on average.",
            _classifiers_improve(profile),
        ),
        judge(
            "O5a",
            "Class variance and intra-class distance fall with depth overall.",
            "Spearman's ρ with depth is at most −0.5 for the class means of both.",
            [_trend(name, curve, -0.5, ".3g") for name, curve in spreads.items()]
            or [needs("the contraction probe")],
        ),
        judge(
            "O5b",
            "Classes contract most at the last layer.",
            "The last step is the largest fall in the class means of both.",
            [_falls_most_at_the_end(name, curve) for name, curve in spreads.items()]
            or [needs("the contraction probe")],
        ),
        judge(
            "O6",
            "Local support vectors lie farther from their neighbour than other points do.",
            "Their median distance is larger at every layer that has both kinds of point.",
            [_support_lies_farther(profile)],
        ),
        judge(
            "O7a",
            "The set Γᵏ of local support vectors shrinks with depth.",
            "Spearman's ρ with depth is at most −0.9 for Γ¹ and Γ³⁰.",
            _boundary_shrinks(profile),
        ),
        judge(
            "O7b",
            "Γᵏ settles at a smaller k in deeper layers.",
            "Γᵏ comes within 5% of Γ³⁰ at no larger k in the last layer than in the first.",
            [_settles_sooner(profile)],
        ),
    ]


def _whole(profile: Profile | None, metric: str, x: float | None = None) -> np.ndarray | None:
    """Return a curve that can show a trend: three or more layers, and none missing."""
    if profile is None or len(profile.layers) < 3:
        return None
    curve = profile.values(metric, x)
    return curve if np.isfinite(curve).all() else None


def _points(difference: float) -> float:
    # Rounded, so that 0.90 − 0.88 counts as 2 points and no more.
    return round(100 * float(difference), 9)


def _trend(name: str, curve: np.ndarray, threshold: float, style: str) -> Check:
    """A positive threshold asks for a rise, a negative one for a fall."""
    rho = depth_correlation(curve)
    strength = "it is flat" if np.isnan(rho) else f"ρ = {rho:.2f}"
    passed = rho >= threshold if threshold > 0 else rho <= threshold
    return Check(passed, f"{name} goes from {curve[0]:{style}} to {curve[-1]:{style}}; {strength}.")


def _classifiers_improve(profile: Profile | None) -> Iterator[Check]:
    knn, svm = _whole(profile, "nn_accuracy"), _whole(profile, "svm_accuracy")
    yield needs("the knn probe") if knn is None else _trend("1-NN", knn, 0.9, ".1%")
    yield needs("the svm probe") if svm is None else _trend("The SVM", svm, 0.9, ".1%")
    if knn is not None and svm is not None:
        gap = _points((svm - knn).mean())
        yield Check(gap <= 15, f"The SVM leads by {gap:.1f} points on average.")


def _spreads(profile: Profile | None) -> dict[str, np.ndarray]:
    distance = _whole(profile, "intra_class_distance")
    if profile is None or distance is None or _whole(profile, "class_variance") is None:
        return {}
    variance = profile.pivot("class_variance", "label", "max").mean(axis="columns").to_numpy()
    return {"Class variance": variance, "Intra-class distance": distance}


def _falls_most_at_the_end(name: str, curve: np.ndarray) -> Check:
    steps = np.diff(curve)
    lowest = int(steps[:-1].argmin())
    return Check(
        bool(steps[-1] < 0 and steps[-1] <= steps[lowest]),
        f"{name} changes by {steps[-1]:+.3g} at the last layer; its lowest earlier step is "
        f"{steps[lowest]:+.3g}, into layer {lowest + 2}.",
    )


def _support_lies_farther(profile: Profile | None) -> Check:
    if profile is None:
        return needs("the boundary probe")
    support, interior = (
        profile.values("support_distance_cdf", 50),
        profile.values("interior_distance_cdf", 50),
    )
    leads = support - interior
    if np.isnan(leads).all():
        return needs("the boundary probe, and a layer with both kinds of point")
    least, larger, measured = np.nanargmin(leads), np.sum(leads > 0), np.isfinite(leads).sum()
    return Check(
        bool(larger == measured),
        f"Larger at {larger} of {measured} layers. The least lead is at {profile.layers[least]}: "
        f"{support[least]:.3g} against {interior[least]:.3g}.",
    )


def _boundary_shrinks(profile: Profile | None) -> Iterator[Check]:
    for name, k in (("Γ¹", 1), ("Γ³⁰", LARGEST_K)):
        sizes = _whole(profile, "local_support_vectors", k)
        if sizes is None:
            yield needs(f"{name} from the boundary probe")
        else:
            yield _trend(name, sizes, -0.9, ",.0f")


def _settles_sooner(profile: Profile | None) -> Check:
    if profile is None or _whole(profile, "local_support_vectors", LARGEST_K) is None:
        return needs("Γ³⁰ from the boundary probe")
    sizes = profile.pivot("local_support_vectors")
    settled_at = (100 * sizes).le(105 * sizes[LARGEST_K], axis="index").idxmax(axis="columns")
    first, last = int(settled_at.iloc[0]), int(settled_at.iloc[-1])
    return Check(
        last <= first, f"It settles at k = {first} in the first layer and k = {last} in the last."
    )
