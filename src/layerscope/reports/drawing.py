"""Charts as SVG, PNG and PDF, through Vega. Equal charts give equal bytes."""

import io
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import vl_convert

from layerscope.files import digest, printable, write_file
from layerscope.reports.charts import Chart, Panel
from layerscope.reports.specs import Spec, legend_spec, spec_of

PANELS_PER_ROW, PNG_SCALE = 3, 2
VEGA_ENTRY = "window.layerscopeEmbed = vegaEmbed;"
IN_A_NEW_PROCESS = """
import sys, vl_convert
sys.stdout.buffer.write(vl_convert.vega_to_svg(sys.stdin.read(), allowed_base_urls=[]).encode())
"""


class Drawn(NamedTuple):
    spec: Spec
    svg: str
    width: float
    height: float


def drawn(panel: Panel) -> Drawn:
    return _drawn(spec_of(panel))


def chart_files(chart: Chart, source: str) -> dict[str, bytes]:
    """Return the whole chart by file suffix, with its legend and the runs that it describes."""
    panels = [drawn(panel) for panel in chart.panels]
    across, down = max(each.width for each in panels), max(each.height for each in panels)
    width = across * min(len(panels), PANELS_PER_ROW)
    placed = [
        (at % PANELS_PER_ROW * across, at // PANELS_PER_ROW * down, each)
        for at, each in enumerate(panels)
    ]
    top, legend = placed[-1][1] + down, _drawn(legend_spec(chart.legend, source, width))
    parts = (f'<g transform="translate({x} {y})">{each.svg}</g>' for x, y, each in placed)
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top + legend.height}"'
        f' color="#222"><rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}'
        f'<g transform="translate(0 {top})">{legend.svg}</g></svg>'
    )
    return {"png": vl_convert.svg_to_png(svg, PNG_SCALE), "pdf": _pdf(svg)}


@cache
def vega_script() -> str:
    """Bundling takes longer than drawing a page, so it is kept wherever a cache can be written."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "layerscope")
    name = f"vega-{digest(VEGA_ENTRY, version('vl-convert-python'))}.js"
    with suppress(OSError, RuntimeError):
        return (folder.expanduser() / name).read_text(encoding="utf-8")
    script = vl_convert.javascript_bundle(VEGA_ENTRY)
    with suppress(OSError, RuntimeError):
        write_file(folder.expanduser() / name, script.encode())
    return script


def _drawn(spec: Spec) -> Drawn:
    svg = _svg(printable(json.dumps(spec, allow_nan=False)))
    width, height = re.findall(r'viewBox="0 0 (\S+) (\S+)"', svg)[0]
    return Drawn(spec, svg, float(width), float(height))


# A report draws each panel for the page, and again for the files.
@lru_cache(maxsize=256)
def _svg(spec: str) -> str:
    if _first_to_draw() == os.getpid():
        return vl_convert.vega_to_svg(spec, allowed_base_urls=[])
    # vl-convert's thread does not survive a fork, and a call would wait for it for ever.
    command = [sys.executable, "-c", IN_A_NEW_PROCESS]
    return subprocess.check_output(command, input=spec.encode()).decode()


@cache
def _first_to_draw() -> int:
    return os.getpid()


def _pdf(svg: str) -> bytes:
    """vl-convert lists a file's fonts in a random order, so the file is written again in order."""
    from pypdf import PdfReader, PdfWriter

    def sort(item: Any) -> None:
        item = item.get_object()
        for key in sorted(item) if isinstance(item, dict) else ():
            item[key] = item.pop(key)
            if key != "/Parent":
                sort(item[key])

    page, writer = PdfReader(io.BytesIO(vl_convert.svg_to_pdf(svg))).pages[0], PdfWriter()
    sort(page)
    writer.add_page(page)
    writer.write(file := io.BytesIO())
    return file.getvalue()
