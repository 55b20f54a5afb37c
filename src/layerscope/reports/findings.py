"""What a depth profile says, in plain words, and which samples are hardest."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from layerscope.metrics import Metric
from layerscope.profile import Profile
from layerscope.reports.statistics import Estimate

HARDEST_PER_SPLIT = 6
DROPS_NAMED = 5

Accuracies = dict[str, Estimate]  # by layer, in depth order, where it is defined


class Drop(NamedTuple):
    size: float
    sentence: str


def findings(profile: Profile) -> list[str]:
    """Return sentences, the most useful first."""
    by_probe = accuracies_by_probe(profile)
    sentences = []
    if by_probe:
        probe, accuracies = next(iter(by_probe.items()))
        sentences += _recommendation(probe, accuracies, chance(profile))
        sentences += _drops(by_probe)
        sentences += _idle_tail(by_probe)
        if profile.untrained:
            untrained = accuracies_by_probe(profile.untrained).get(probe, {})
            sentences += _gain_from_training(accuracies, untrained)
    return sentences + _boundary(profile) + _settling(profile) + _dimension(profile)


def undefined_metrics(profile: Profile) -> list[str]:
    """Return a sentence for each metric and reason, with the layers that it applies to."""
    layers: dict[tuple[str, str], list[str]] = {}
    for layer, by_metric in profile.undefined.items():
        for metric_and_reason in by_metric.items():
            layers.setdefault(metric_and_reason, []).append(layer)
    return [
        f"{metric} is undefined at {', '.join(names)}: {reason}"
        for (metric, reason), names in layers.items()
    ]


def hardest_samples(profile: Profile) -> pd.DataFrame:
    """Return the rows of `profile.samples` that a report shows: the hardest of each split."""
    samples = profile.samples
    if samples.empty:
        return samples
    hardest = []
    for split, hardness in (("train", "boundary_layers"), ("test", "prediction_depth")):
        is_hard = samples[hardness].to_numpy(dtype=float, na_value=np.nan) > 0
        hardest.append(samples[is_hard & (samples["split"] == split)].head(HARDEST_PER_SPLIT))
    return pd.concat(hardest)


def chance(profile: Profile) -> float:
    return float(np.fmax.reduce(profile.values("chance_accuracy")))


def scored_rows(profile: Profile, metric: Metric) -> float:
    """A probe that scores only a sample of the test rows gives their count beside its score."""
    rows = np.fmin.reduce(profile.values(f"{metric.name.rpartition('_')[0]}_rows"))
    return float(np.nan_to_num(rows, nan=profile.test_rows))


def accuracies_by_probe(profile: Profile) -> dict[str, Accuracies]:
    """Return the accuracies of each probe that ran, the most trusted probe first."""
    measured = [
        (
            m.title,
            profile.values(m) if m.higher_is_better else 1 - profile.values(m),
            scored_rows(profile, m),
        )
        for m in profile.metrics
        if m.is_score
    ]
    return {
        probe: {
            layer: Estimate.of([value], rows)
            for layer, value in zip(profile.layers, curve, strict=True)
            if np.isfinite(value)
        }
        for probe, curve, rows in measured
        if np.isfinite(curve).any()
    }


def _best(accuracies: Accuracies) -> str:
    return max(accuracies, key=lambda layer: accuracies[layer].mean)


def leading_accuracy(profile: Profile) -> tuple[str, str, Estimate] | None:
    """Return the most trusted probe that ran, its best layer, and the accuracy there."""
    for probe, accuracies in accuracies_by_probe(profile).items():
        layer = _best(accuracies)
        return probe, layer, accuracies[layer]
    return None


def _recommendation(probe: str, accuracies: Accuracies, chance: float) -> list[str]:
    layer = _best(accuracies)
    best = accuracies[layer]
    if best.mean - chance <= 2 * best.error:
        return [
            f"No layer is clearly better than chance ({chance:.1%}): the best, {layer}, "
            f"reaches {best} ({probe})."
        ]
    beside = f"; chance is {chance:.1%}" if np.isfinite(chance) else ""
    return [f"The best layer to take features from is {layer}: {best} accuracy ({probe}{beside})."]


def _drops(by_probe: dict[str, Accuracies]) -> list[str]:
    """Name each layer once, with the probe that sees it lose most."""
    drops: dict[str, Drop] = {}
    for probe, accuracies in by_probe.items():
        for (earlier, before), (layer, after) in pairwise(accuracies.items()):
            size = before.mean - after.mean
            if before.clearly_above(after) and (layer not in drops or size > drops[layer].size):
                drops[layer] = Drop(
                    size,
                    f"Accuracy drops at {layer} by more than noise: from {before} at {earlier} "
                    f"to {after} ({probe}).",
                )
    largest_first = sorted(drops, key=lambda layer: -drops[layer].size)
    sentences = [drops[layer].sentence for layer in largest_first[:DROPS_NAMED]]
    if smaller := largest_first[DROPS_NAMED:]:
        sentences.append(f"Accuracy also drops, by less, at {', '.join(smaller)}.")
    return sentences


def _idle_tail(by_probe: dict[str, Accuracies]) -> list[str]:
    """Layers add nothing only if no probe gains from them."""

    def is_enough(layer: str, accuracies: Accuracies) -> bool:
        if layer not in accuracies:
            return True
        later = list(accuracies.values())[list(accuracies).index(layer) :]
        return not any(accuracy.clearly_above(accuracies[layer]) for accuracy in later)

    probe, accuracies = next(iter(by_probe.items()))
    layers = list(accuracies)
    enough = next(
        (layer for layer in layers if all(is_enough(layer, other) for other in by_probe.values())),
        layers[-1],
    )
    idle = layers[layers.index(enough) + 1 :]
    if not idle:
        return []
    subject = (
        f"The last layer, {idle[0]}, adds"
        if len(idle) == 1
        else f"The last {len(idle)} layers, {idle[0]} to {idle[-1]}, add"
    )
    return [
        f"{subject} nothing beyond noise: {enough} already reaches {accuracies[enough]} ({probe})."
    ]


def _gain_from_training(trained: Accuracies, untrained: Accuracies) -> list[str]:
    if not untrained:
        return []
    layer = _best(untrained)
    best, before = trained[_best(trained)], untrained[layer]
    if best.clearly_above(before):
        outcome = f"training adds {100 * (best.mean - before.mean):.1f} points"
    elif before.clearly_above(best):
        outcome = f"the given weights are {100 * (before.mean - best.mean):.1f} points worse"
    else:
        outcome = "training adds nothing beyond noise"
    return [f"With untrained weights the best layer, {layer}, reaches {before}: {outcome}."]


def _boundary(profile: Profile) -> list[str]:
    shares = profile.values("boundary_share")
    if len(shares) < 2 or np.isnan(shares[[0, -1]]).any():
        return []
    return [
        f"{shares[0]:.1%} of the training rows have a nearest neighbour of another class at "
        f"{profile.layers[0]}, and {shares[-1]:.1%} at {profile.layers[-1]}."
    ]


def _settling(profile: Profile) -> list[str]:
    settled = profile.values("settled_share")
    if len(settled) < 2 or np.isnan(settled).any():
        return []
    position = int(np.argmax(settled >= 0.5))
    return [
        f"By {profile.layers[position]}, {settled[position]:.0%} of the test rows have settled "
        "on their final prediction."
    ]


def _dimension(profile: Profile) -> list[str]:
    dimensions = profile.values("twonn_dimension")
    if len(dimensions) < 2 or np.isnan(dimensions[-1]):
        return []
    peak = int(np.nanargmax(dimensions))
    ending = "" if peak == len(dimensions) - 1 else f" and ends at {dimensions[-1]:.1f}"
    return [
        f"The intrinsic dimension (TwoNN) peaks at {dimensions[peak]:.1f} in "
        f"{profile.layers[peak]}{ending}."
    ]
