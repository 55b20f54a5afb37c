"""What a profile says, in plain words. Every sentence rests on a test in `evidence.py`."""

import math
from collections.abc import Mapping

import numpy as np

from layerscope.evidence import GAIN_THAT_MATTERS, Evidence, critical
from layerscope.metrics import Metric
from layerscope.profile import Profile

FALLS_NAMED, LAYERS_NAMED = 3, 6


def leading_metric(profile: Profile) -> Metric:
    assert profile.evidence
    return next(metric for metric in profile.metrics if metric.name == profile.evidence.metric)


def findings(profile: Profile) -> list[str]:
    """Return sentences, the most useful first."""
    if not (evidence := profile.evidence):
        return []
    sentences = [_recommendation(profile, evidence)]
    if evidence.best is not None:
        sentences += _ties(profile, evidence)
        sentences += [_fall(profile, evidence, *pair) for pair in evidence.falls()[:FALLS_NAMED]]
    return sentences + _gain_from_training(profile, evidence)


def _points(metric: Metric, gap: float) -> str:
    if not metric.format.endswith("%"):
        return f"{gap:.2g}"
    return "1 point" if gap == GAIN_THAT_MATTERS else f"{100 * gap:.1f} points"


def _any_of(names: list[str]) -> str:
    if len(names) > LAYERS_NAMED + 1:
        names = [*names[:LAYERS_NAMED], f"{len(names) - LAYERS_NAMED} others"]
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _recommendation(profile: Profile, evidence: Evidence) -> str:
    metric, layer = leading_metric(profile), profile.layers[evidence.top]
    score, chance = metric.text(evidence.scores[evidence.top]), metric.text(evidence.chance)
    if evidence.best is None:
        return (
            f"No layer is clearly better than chance ({metric.title} {chance}) on these "
            f"{evidence.rows:,} test rows."
        )
    sentence = (
        f"The best layer to take features from is {layer}: {metric.title} {score}, where chance "
        f"is {chance}."
    )
    if evidence.scores[evidence.top] < max(evidence.scores):
        sentence += " It was picked by cross-validation on the training rows."
    if evidence.held_out is not None and evidence.chosen is None:
        picked = profile.layers[int(np.argmax(evidence.held_out))]
        sentence += f" The test rows do not bear out {picked}, which the training rows favour."
    if evidence.chosen is None and len(evidence.tied) > 1:
        sentence += " It was picked on the test rows, which flatters that score."
    return sentence


def _ties(profile: Profile, evidence: Evidence) -> list[str]:
    metric, layers, enough = leading_metric(profile), profile.layers, evidence.enough()
    margin, sentences = _points(metric, GAIN_THAT_MATTERS), []
    if enough is not None and all(last <= enough for _, last in evidence.falls()):
        later = layers[enough + 1 :]
        subject = (
            f"The last {len(later)} layers, {later[0]} to {later[-1]}, add"
            if later[1:]
            else f"The last layer, {later[0]}, adds"
        )
        sentences.append(
            f"{subject} nothing that matters to {metric.title}: a gain of {margin} over "
            f"{layers[enough]} is ruled out."
        )
    settled = (
        range(enough, len(layers))
        if sentences and enough is not None and enough <= evidence.top
        else ()
    )
    if others := [layers[at] for at in evidence.tied if at != evidence.top and at not in settled]:
        top = layers[evidence.top]
        tie = f"These {evidence.rows:,} test rows cannot tell {top} from {_any_of(others)}."
        if (needed := evidence.rows_needed()) > evidence.rows:
            step = 10 ** (int(math.log10(needed)) - (needed <= 2 * evidence.rows))
            rounded = math.ceil(needed / step) * step
            tie += f" Roughly {rounded:,.0f} would show a difference of {margin}."
        sentences.insert(0, tie)
    return sentences


def _fall(profile: Profile, evidence: Evidence, first: int, last: int) -> str:
    """A fall is a drop if one clear step makes most of it."""
    metric, layers = leading_metric(profile), profile.layers
    step = max(range(first, last), key=lambda at: evidence.gaps[at, at + 1])
    is_drop = (
        evidence.clear[step, step + 1]
        and evidence.gaps[step, step + 1] > 0.75 * evidence.gaps[first, last]
    )
    first, last = (step, step + 1) if is_drop else (first, last)
    before, after = (metric.text(evidence.scores[at]) for at in (first, last))
    if is_drop:
        steps = f"from {before} at {layers[first]} to {after}"
        return f"The {metric.title} drops at {layers[last]}: {steps}."
    return (
        f"The {metric.title} falls from {before} at {layers[first]} to {after} at {layers[last]}."
    )


def lead(first: Profile, second: Profile, comparisons: int) -> float:
    """Return the lead of one profile's top layer over another's, or 0 if it is within noise."""
    a, b = first.evidence, second.evidence
    assert a
    assert b
    variance = a.products[a.top][a.top] + b.products[b.top][b.top]
    terms = [profile.arrays.get("terms") for profile in (first, second)]
    if terms[0] is not None and terms[1] is not None and a.rows_key == b.rows_key:
        variance = float(np.square(terms[0][a.top].astype(float) - terms[1][b.top]).sum())
    gap = a.scores[a.top] - b.scores[b.top]
    noise = critical(comparisons * (a.picks if gap > 0 else b.picks)) * math.sqrt(variance)
    return gap if abs(gap) > noise + 1e-9 else 0.0


def _gain_from_training(profile: Profile, evidence: Evidence) -> list[str]:
    untrained = profile.untrained.evidence if profile.untrained else None
    if not profile.untrained or not untrained or (evidence.best is None and untrained.best is None):
        return []
    metric, gap = leading_metric(profile), lead(profile, profile.untrained, comparisons=2)
    outcome = "the test rows cannot tell whether training helps"
    if gap > 0 and evidence.best is not None:
        outcome = f"training adds {_points(metric, gap)}"
    elif gap < 0 and untrained.best is not None:
        outcome = f"the given weights are {_points(metric, -gap)} worse"
    score, layer = metric.text(untrained.scores[untrained.top]), profile.layers[untrained.top]
    picked = "the best layer" if untrained.chosen is None else "cross-validation's pick"
    return [f"With untrained weights {picked}, {layer}, reaches {score}: {outcome}."]


def comparison(profiles: Mapping[str, Profile]) -> list[str]:
    """Say which profile has the best features, if the data can tell."""
    judged = {name: profile.evidence for name, profile in profiles.items() if profile.evidence}
    if len(judged) < 2:
        return []
    # Profiles of release 0.1 have no key, and are compared if all else that is known agrees.
    keys = {each.rows_key for each in judged.values()} - {""}
    known = [
        {str(profiles[name].params[key]) for name in judged if key in profiles[name].params}
        for key in ("dataset", "data_hash")
    ]
    tasks = {
        (each.metric, each.rows, tuple(profiles[name].classes)) for name, each in judged.items()
    }
    if max(len(keys), len(tasks), *map(len, known)) > 1:
        return ["These runs differ in their data, test rows or probes, so none is named the best."]
    first, *others = sorted(judged, key=lambda name: -judged[name].scores[judged[name].top])
    top, metric = judged[first], leading_metric(profiles[first])
    if top.best is None:
        return (
            []
            if any(each.best is not None for each in judged.values())
            else ["No run is clearly better than chance."]
        )
    score = (
        f"{metric.title} {metric.text(top.scores[top.top])} at {profiles[first].layers[top.top]}"
    )
    pairs = len(judged) * len(others)
    if tied := [f"“{name}”" for name in others if not lead(profiles[first], profiles[name], pairs)]:
        return [f"The test rows cannot tell “{first}” ({score}) from {_any_of(tied)}."]
    return [f"“{first}” has the best features: {score}, clearly ahead of every other run."]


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
