"""The report as one self-contained page, as a notebook fragment, and as a folder of files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from layerscope.files import as_json, printable
from layerscope.outputs import FIGURE_INDEX, listed_pictures, replace_output
from layerscope.reports.content import lone_profile, sections
from layerscope.reports.drawing import chart_files, drawn, vega_script
from layerscope.reports.exports import exports
from layerscope.reports.filters import filters
from layerscope.reports.glossary import TERMS
from layerscope.reports.maps import CAUTION
from layerscope.reports.sections import Presenter, Presenters, Section, tally
from layerscope.reports.specs import data_uri
from layerscope.reports.verdicts import RULINGS
from layerscope.runs import Run


def render_report(runs: list[Run], studies: Presenters | None = None) -> str:
    return render_page(sections(runs, studies or {}), tally(runs))


def render_page(content: list[Section], summary: str = "", notes: Sequence[str] = ()) -> str:
    return _render("report.html", content, summary, notes)


def render_fragment(run: Run) -> str:
    return render_section(lone_profile(run))


def render_section(section: Section) -> str:
    """Return an element whose styles and script touch nothing outside it."""
    return _render("fragment.html", [section], "", ())


def write_report(
    runs: list[Run], folder: Path, studies: Presenters | None = None, notes: Sequence[str] = ()
) -> None:
    """Replace an earlier report in `folder`. Other files there stay."""
    studies = studies or {}
    runs = [replace(r, params=studies.get(r.study, Presenter()).completed(r.params)) for r in runs]
    content = sections(runs, studies)
    files = {"report.html": render_page(content, tally(runs), notes).encode()}
    files |= figure_files(content) | exports(runs, content, studies)
    replace_output(folder, files, earlier=listed_pictures(folder, FIGURE_INDEX))


def figure_files(content: list[Section]) -> dict[str, bytes]:
    files, captions = {}, {}
    for section in content:
        for chart in section.charts:
            for suffix, picture in chart_files(chart, section.title).items():
                name = f"{chart.name}-{section.slug}.{suffix}"
                files[f"figures/{name}"] = picture
                captions[name] = f"{section.title}. {chart.title}. {chart.how_to_read}"
    return files | {FIGURE_INDEX: as_json({"figures": captions})}


def _render(template: str, content: list[Section], summary: str, notes: Sequence[str]) -> str:
    """The page opens with its only section, or with the first that has a network to explore."""
    opening = next((each for each in content if each.explorer or len(content) == 1), None)
    views = (each.explorer.map for each in content if each.explorer and each.explorer.map)
    values: dict[str, Any] = {
        "opening": opening,
        "others": [each for each in content if each is not opening],
        "maps": list(dict.fromkeys(views)),
        "glossary": TERMS | {word: means for s in content for word, means in s.terms.items()},
    }
    return printable(
        _templates().get_template(template).render(values, summary=summary, notes=notes)
    )


def _cell(text: str) -> Markup:
    """Set a score's interval in a lighter type."""
    if found := re.fullmatch(r"(-?[\d.]+%?) (\([-\d.–]+\))", text):
        return Markup("{} <small>{}</small>").format(*found.groups())
    return escape(text or "–")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("layerscope.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.filters |= {"uri": data_uri, "drawn": drawn, "filters": filters, "cell": _cell}
    templates.globals |= {"RULINGS": RULINGS, "CAUTION": CAUTION, "vega_script": vega_script}
    return templates
