"""The report as one self-contained page, as a notebook fragment, and as a folder of files."""

import base64
from functools import cache
from pathlib import Path

import jinja2

from layerscope.files import atomic, read_json, write_json
from layerscope.reports.content import Section, lone_profile, sections, tally
from layerscope.reports.drawing import chart_files, panel_svg
from layerscope.reports.exports import write_exports
from layerscope.reports.verdicts import OUTCOMES
from layerscope.runs import Run


def render_report(runs: list[Run]) -> str:
    return _page(runs, sections(runs))


def render_fragment(run: Run) -> str:
    """Return one run's profile as an element whose styles touch nothing outside it."""
    return _templates().get_template("fragment.html").render(section=lone_profile(run))


def write_report(runs: list[Run], folder: Path) -> None:
    """Write `report.html`, its figures and its numbers. Other files in `folder` stay."""
    folder, content = Path(folder), sections(runs)
    _write(folder / "report.html", _page(runs, content).encode())
    _write_figures(content, folder / "figures")
    write_exports(runs, content, folder)


def _page(runs: list[Run], content: list[Section]) -> str:
    return _templates().get_template("report.html").render(sections=content, summary=tally(runs))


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
    templates.globals["OUTCOMES"] = OUTCOMES
    return templates


def _write(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def _write_figures(content: list[Section], folder: Path) -> None:
    """The index tells an earlier report's figures, which go, from the user's files, which stay."""
    index = folder / "index.json"
    earlier = read_json(index).get("figures", {}) if index.exists() else {}
    figures = {}
    for section in content:
        for chart in section.charts:
            for suffix, picture in chart_files(chart, section.title).items():
                name = f"{chart.name}-{section.slug}.{suffix}"
                _write(folder / name, picture)
                figures[name] = f"{section.title}. {chart.title}. {chart.how_to_read}"
    for path in folder.glob("*"):
        if path.name in earlier and path.name not in figures:
            path.unlink()
    write_json(index, {"figures": figures})
