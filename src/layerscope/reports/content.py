"""What the report says, section by section. `page` lays it out."""

import re
from collections import Counter

from layerscope.reports.findings import comparison, findings, undefined_metrics
from layerscope.reports.grouping import grouped
from layerscope.reports.profile_charts import MOST_COLOURED, MOST_DRAWN, depth_charts, own_charts
from layerscope.reports.samples import hard_samples
from layerscope.reports.sections import Presenter, Presenters, Section, tally
from layerscope.reports.sweeps import sweep_section, sweeps
from layerscope.reports.tables import comparison_table, layer_table
from layerscope.runs import OWN_MODEL, Run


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
    found += _profiles(
        probed if len(probed) > 1 and len(runs) <= MOST_COLOURED else by_study.get(OWN_MODEL, [])
    )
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
    charts = list(depth_charts(dict(list(probed.items())[:MOST_DRAWN])))
    tables = [comparison_table(named)]
    side_by_side = Section(
        "Side by side",
        "comparison",
        [tally(runs), *comparison(probed)],
        charts=charts,
        tables=tables,
    )
    if len(probed) > MOST_COLOURED:
        side_by_side.notes.append(
            f"The first {MOST_COLOURED} probed runs have a colour and a section of their own, and "
            f"up to {MOST_DRAWN} are drawn. Select fewer runs to see others in detail."
        )
    details = [_profile(name, named[name]) for name in list(probed)[:MOST_COLOURED]]
    for section in details:
        section.headlines = section.findings[:1]
    return [side_by_side, *details]


def lone_profile(run: Run) -> Section:
    section = _profile(run.name, run)
    section.slug = "profile"
    section.headlines, section.findings = section.findings, []
    if run.profile:
        section.charts[:0] = depth_charts({run.name: run.profile})
    return section


def _profile(name: str, run: Run) -> Section:
    section = Section(name, f"run-{name}")
    if run.params:
        pairs = (f"{key}: {value}" for key, value in sorted(run.params.items()))
        section.notes.append("; ".join(pairs))
    if run.status != "complete" or not run.profile:
        state = "has no probe results" if run.status == "complete" else f"is marked {run.status}"
        section.findings.append(f"This run {state}{': ' + run.reason if run.reason else '.'}")
    if profile := run.profile:
        section.findings += findings(profile)
        section.notes += run.notes + profile.notes + undefined_metrics(profile)
        section.charts += own_charts(profile)
        section.tables = [layer_table(profile)]
        section.samples = hard_samples(profile)
    return section
