"""A profile as the terminal shows it."""

import textwrap

import pandas as pd

from layerscope.profile import Profile
from layerscope.reports.findings import findings, undefined_metrics

LINE_WIDTH = 100


def as_text(profile: Profile) -> str:
    heading = f"{profile.name}: {rows_and_target(profile)}"
    remarks = dict.fromkeys([*findings(profile), *profile.notes, *undefined_metrics(profile)])
    lines = [textwrap.fill(f"- {text}", LINE_WIDTH, subsequent_indent="  ") for text in remarks]
    return "\n\n".join([heading, _layer_rows(profile), "\n".join(lines)]).rstrip()


def rows_and_target(profile: Profile) -> str:
    rows = f"{profile.train_rows:,} training and {profile.test_rows:,} test rows"
    count = len(profile.classes)
    targets = {
        "classes": f"{count:,} classes",
        "multilabel": f"{count:,} labels that are each 0 or 1",
        "values": "regression" + (f" on {count:,} values" if count > 1 else ""),
        None: "no labels",
    }
    rows = rows if profile.test_rows else f"{profile.train_rows:,} rows"
    return f"{rows}, {targets[profile.target]}"


def _layer_rows(profile: Profile) -> str:
    columns = [("width", list(map(str, profile.widths)))]
    for metric in (metric for metric in profile.metrics if metric.headline):
        columns.append((metric.heading, [metric.text(v) or "-" for v in profile.values(metric)]))
        if profile.untrained and len(columns) == 2:
            untrained = profile.untrained.values(metric)
            columns.append(("(untrained)", [metric.text(value) or "-" for value in untrained]))
    headings, cells = zip(*columns, strict=True)
    frame = pd.DataFrame(zip(*cells, strict=True), profile.layers, list(headings))
    return frame.rename_axis(columns="layer").to_string()
