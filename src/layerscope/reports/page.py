"""The report as one self-contained page, as a notebook fragment, and as a folder of files."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from layerscope.files import as_json, printable
from layerscope.outputs import FIGURE_INDEX, listed_pictures, replace_output
from layerscope.reports.content import lone_profile, sections
from layerscope.reports.drawing import chart_files, panel_svg
from layerscope.reports.exports import exports
from layerscope.reports.sections import Presenter, Presenters, Section, tally
from layerscope.reports.verdicts import RULINGS
from layerscope.runs import Run


def render_report(runs: list[Run], studies: Presenters | None = None) -> str:
    return _page(runs, sections(runs, studies or {}))


def render_fragment(run: Run) -> str:
    """Return one run's profile as an element whose styles touch nothing outside it."""
    return _render("fragment.html", section=lone_profile(run))


def write_report(
    runs: list[Run], folder: Path, studies: Presenters | None = None, notes: Sequence[str] = ()
) -> None:
    """Replace an earlier report in `folder`. Other files there stay."""
    studies = studies or {}
    runs = [replace(r, params=studies.get(r.study, Presenter()).completed(r.params)) for r in runs]
    content = sections(runs, studies)
    files = {"report.html": _page(runs, content, notes).encode()}
    files |= _figures(content) | exports(runs, content, studies)
    replace_output(folder, files, earlier=listed_pictures(folder, FIGURE_INDEX))


def _page(runs: list[Run], content: list[Section], notes: Sequence[str] = ()) -> str:
    return _render("report.html", sections=content, summary=tally(runs), notes=notes)


def _render(template: str, **values: Any) -> str:
    return printable(_templates().get_template(template).render(**values))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("layerscope.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    templates.filters["svg"] = panel_svg
    templates.globals["RULINGS"] = RULINGS
    return templates


def _figures(content: list[Section]) -> dict[str, bytes]:
    files, captions = {}, {}
    for section in content:
        for chart in section.charts:
            for suffix, picture in chart_files(chart, section.title).items():
                name = f"{chart.name}-{section.slug}.{suffix}"
                files[f"figures/{name}"] = picture
                captions[name] = f"{section.title}. {chart.title}. {chart.how_to_read}"
    return files | {FIGURE_INDEX: as_json({"figures": captions})}
