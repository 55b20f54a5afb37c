"""What the report says, section by section. `page` lays it out."""

import math
import re
from collections import Counter
from dataclasses import replace

from layerscope.profile import Profile
from layerscope.reports.findings import comparison, findings, undefined_metrics
from layerscope.reports.grouping import grouped
from layerscope.reports.history_charts import history_charts
from layerscope.reports.layer_cards import layer_cards
from layerscope.reports.maps import MapView, has_maps
from layerscope.reports.own_columns import own_cells
from layerscope.reports.profile_charts import MOST_COLOURED, MOST_DRAWN, depth_charts, own_charts
from layerscope.reports.samples import gallery
from layerscope.reports.sections import (
    FEW_RUNS,
    Explorer,
    Presenter,
    Presenters,
    Section,
    featured,
    ranking,
    tally,
)
from layerscope.reports.sweeps import sweep_section, sweeps
from layerscope.reports.tables import comparison_table, layer_table, number
from layerscope.reports.text import rows_and_target
from layerscope.runs import OWN_MODEL, Run

# A run's maps and images can take some megabytes.
MOST_MAPPED = 4


def sections(runs: list[Run], studies: Presenters) -> list[Section]:
    found = [
        sweep_section(name, trials, studies.get(trials[0].study, Presenter()))
        for name, trials in sweeps(runs).items()
    ]
    by_study = grouped(runs, lambda run: run.study)
    for name, study in studies.items():
        found += study.sections(by_study[name]) if name in by_study else []
    # The studies' networks join the users' models only in a small selection.
    probed = [run for run in runs if run.study == OWN_MODEL or run.profile]
    if len(probed) > 1 and len(runs) <= FEW_RUNS:
        found += _profiles(probed)
    else:
        found += _profiles(by_study.get(OWN_MODEL, []))
        trials = [run for run in featured(runs) if run.study != OWN_MODEL]
        found += [_inside(run, len(runs) > FEW_RUNS) for run in trials if has_maps(run.profile)]
    uses: Counter[str] = Counter()
    for section in found:
        slug = re.sub(r"[^a-z0-9]+", "-", section.slug.lower())[:60].strip("-")
        uses[slug] += 1
        section.slug = slug + (f"--{uses[slug]}" if uses[slug] > 1 else "")
    return found


def _profiles(runs: list[Run]) -> list[Section]:
    if len(runs) <= 1:
        return [lone_profile(run) for run in runs]
    # Numbered, since two runs may share a name.
    named = {f"{number}. {run.name}": run for number, run in enumerate(runs, 1)}
    probed = {name: run.profile for name, run in named.items() if run.profile}
    order, why = _in_order_of_interest(probed)
    side_by_side = Section(
        "Side by side",
        "comparison",
        [*comparison(probed), tally(runs)],
        charts=list(depth_charts({name: probed[name] for name in order[:MOST_DRAWN]})),
        tables=[comparison_table(named, own_cells(runs))],
    )
    details = [
        _profile(name, named[name], is_mapped=at < MOST_MAPPED)
        for at, name in enumerate(order[:MOST_COLOURED])
    ]
    for section in details[2:] if len(details) > MOST_MAPPED else ():
        section.minor = True
    if details and (first := details[0].explorer):
        about = f"The slider goes through the layers of “{order[0]}”, {why}."
        curve = next(iter(side_by_side.charts), None)
        side_by_side.explorer = replace(first, about=about, curve=curve)
    if len(probed) > MOST_MAPPED:
        side_by_side.notes.append(
            f"The thick line is “{order[0]}”, {why}. Up to {MOST_DRAWN} runs are drawn, "
            f"{MOST_COLOURED} have a colour and a section, and {MOST_MAPPED} a map. Select fewer "
            "runs to see others in detail."
        )
    return [side_by_side, *details]


def _in_order_of_interest(profiles: dict[str, Profile]) -> tuple[list[str], str]:
    """The highest score comes first, then the last and the first run, and then the next highest."""

    def score(name: str) -> float:
        evidence = profiles[name].evidence
        return evidence.scores[evidence.top] if evidence else -math.inf

    names = list(profiles)
    if len({each.evidence and each.evidence.metric for each in profiles.values()} - {None}) != 1:
        return list(dict.fromkeys([*names[-1:], *names])), "the last run"
    ranked = sorted(names, key=score, reverse=True)
    order = dict.fromkeys([ranked[0], names[-1], names[0], *ranked])
    return list(order), "which has the highest score"


def lone_profile(run: Run) -> Section:
    return replace(_profile(run.name, run, with_curves=True), slug="profile")


def _inside(trial: Run, is_picked: bool) -> Section:
    section = _profile(f"Inside {trial.name}", trial, with_curves=True)
    if is_picked and section.explorer:
        score = ranking([trial])
        picked = f"This trial leads its sweep in {score.name}, with {score.text(trial)}."
        about = f"{picked} Its probes used {section.explorer.about}"
        section.explorer = replace(section.explorer, about=about, is_enough=True)
    return replace(section, slug=f"inside-{trial.name}")


def _profile(name: str, run: Run, is_mapped: bool = True, with_curves: bool = False) -> Section:
    section = Section(name, f"run-{name}")
    if run.status != "complete" or not run.profile:
        state = "has no probe results" if run.status == "complete" else f"is marked {run.status}"
        section.headlines.append(f"This run {state}{': ' + run.reason if run.reason else '.'}")
    if profile := run.profile:
        section.headlines += findings(profile)
        section.notes += run.notes + profile.notes + undefined_metrics(profile)
        section.tables, section.gallery = [layer_table(profile)], gallery(profile)
        curves = list(depth_charts({run.name: profile}))
        view = MapView(profile) if is_mapped and has_maps(profile) else None
        section.charts = [*curves[: None if with_curves else 1], *own_charts(profile)]
        section.charts += history_charts(run) if run.study == OWN_MODEL else ()
        section.charts += [view.chart()] if view else []
        start = profile.layers.index(profile.best_layer or profile.layers[-1])
        about = f"{rows_and_target(profile)}."
        curve = next(iter(curves), None)
        section.explorer = Explorer(about, layer_cards(profile), start, curve, view)
    described = [*sorted(run.scores.items()), *sorted(run.params.items())]
    section.settings = [(key, number(value, ".6g")) for key, value in described]
    return section
