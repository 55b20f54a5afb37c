"""Charts as SVG, PNG and PDF. Equal charts give equal bytes."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from layerscope.reports.charts import (
    ABSENT_LOOK,
    GREY,
    LONGEST_TICK,
    Axis,
    Chart,
    HeatMap,
    Look,
    Panel,
    Plot,
    Tiles,
)

STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # A fixed title position spares matplotlib from measuring every label.
    "axes.titley": 1.0,
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "text.parse_math": False,  # users' names may hold dollar signs
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "layerscope",
    "pdf.fonttype": 42,
}
UNDATED: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
    "png": {},
}
# In inches. A panel is as wide as a phone. Fixed margins draw twice as fast as a layout engine.
PANEL_WIDTH, PLOT_HEIGHT, LEFT, RIGHT, LINE, LETTER = 4.0, 2.2, 0.72, 0.2, 0.19, 0.075
PANELS_PER_ROW, TILES_PER_ROW = 3, 6
LONGEST_LABEL = 44


def panel_svg(panel: Panel) -> bytes:
    with _style():
        return _encode(_figure([panel], {}), "svg")


def chart_files(chart: Chart, source: str) -> dict[str, bytes]:
    """Return the whole chart by file suffix, with its legend and the runs that it describes."""
    with _style():
        figure = _figure(chart.panels, chart.legend, source)
        return {suffix: _encode(figure, suffix) for suffix in ("png", "pdf")}


@contextmanager
def _style() -> Iterator[None]:
    """Neither follow nor change the user's own matplotlib settings."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _encode(figure: Figure, suffix: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, dpi=150, metadata=UNDATED[suffix])
    return buffer.getvalue()


def _shortened(text: str, longest: int) -> str:
    # SVG has no place for control characters.
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    head = longest // 3
    return text if len(text) <= longest else f"{text[:head]}…{text[head + 1 - longest :]}"


def _tick_length(axis: Axis) -> float:
    return LETTER * min(max(map(len, axis.ticks.values()), default=0), LONGEST_TICK)


def _is_crowded(axis: Axis) -> bool:
    return (_tick_length(axis) + LETTER) * len(axis.ticks) > PANEL_WIDTH - LEFT - RIGHT


def _size(panel: Panel) -> tuple[float, float]:
    """Return the height of a panel's axes, and of the margin below them."""
    if isinstance(panel, Tiles):
        rows = 1 if panel.images is None else math.ceil(len(panel.images) / TILES_PER_ROW)
        return rows * (PANEL_WIDTH - 2 * RIGHT) / TILES_PER_ROW, 0.1
    return PLOT_HEIGHT, 0.5 + (_tick_length(panel.x) - 0.1 if _is_crowded(panel.x) else 0)


def _figure(panels: Sequence[Panel], legend: dict[str, Look], source: str = "") -> Figure:
    columns = min(len(panels), PANELS_PER_ROW)
    rows = math.ceil(len(panels) / columns)
    top = 0.3 if any(panel.title for panel in panels) else 0.12
    inner, bottom = np.max([_size(panel) for panel in panels], axis=0)
    row_height, width = top + inner + bottom, columns * PANEL_WIDTH

    # Matplotlib hides a label that starts with an underscore.
    labels = [" " * name.startswith("_") + _shortened(name, LONGEST_LABEL) for name in legend]
    entry_width = 0.45 + LETTER * max(map(len, labels), default=0)
    legend_columns = max(int(width / entry_width), 1)
    legend_height = LINE * math.ceil(len(labels) / legend_columns) + 0.12 * bool(labels)

    height = rows * row_height + legend_height + LINE * bool(source)
    figure = Figure(figsize=(width, height))
    source = _shortened(source, int(1.2 * width / LETTER))
    figure.text(0.5, 1 - 0.06 / height, source, ha="center", va="top", size=7, color=GREY)
    for index, panel in enumerate(panels):
        left, right = LEFT, RIGHT
        if isinstance(panel, Tiles):
            left = RIGHT
        elif isinstance(panel, HeatMap):
            left, right = 0.35 + _tick_length(panel.y), 0.75
        row, column = divmod(index, columns)
        x, y = column * PANEL_WIDTH + left, legend_height + (rows - row - 1) * row_height + bottom
        box = (x / width, y / height, (PANEL_WIDTH - left - right) / width, inner / height)
        _draw(figure.add_axes(box), panel)
    if labels:
        handles = [Line2D([], [], **_line_style(look)) for look in legend.values()]
        spacing = {"columnspacing": 0.9, "handletextpad": 0.4, "labelspacing": 0.4}
        figure.legend(
            handles, labels, loc="lower center", ncols=legend_columns, frameon=False, **spacing
        )
    return figure


def _line_style(look: Look) -> dict[str, Any]:
    size = {"markersize": 9} if look.marker == "*" else {}
    return {"color": look.colour, "marker": look.marker, "linestyle": look.dash, **size}


def _draw(axes: Axes, panel: Panel) -> None:
    axes.set_title(_shortened(panel.title, LONGEST_LABEL))
    if isinstance(panel, Tiles):
        _draw_tiles(axes, panel)
        return
    if isinstance(panel, Plot):
        _draw_plot(axes, panel)
    else:
        image = axes.imshow(
            panel.values, clim=panel.limits, cmap="cividis", origin="lower", aspect="auto"
        )
        image.set_interpolation("none")
        axes.figure.colorbar(image, axes.inset_axes((1.04, 0, 0.05, 1)), label=panel.label)
    _label(axes.xaxis, panel.x)
    _label(axes.yaxis, panel.y)
    if _is_crowded(panel.x):
        axes.tick_params("x", labelrotation=90)


def _draw_plot(axes: Axes, plot: Plot) -> None:
    for line in plot.lines:
        axes.plot(line.x, line.y, **_line_style(line.look))
        if line.band is not None:
            axes.fill_between(line.x, *line.band, color=line.look.colour, alpha=0.15, linewidth=0)
        if line.bars is not None:
            axes.vlines(line.x, *line.bars, color=line.look.colour, linewidth=1.4)
    if plot.absent:
        # On the axis itself, where no value can be read into them.
        style: dict[str, Any] = {**_line_style(ABSENT_LOOK), "clip_on": False, "markersize": 7}
        axes.plot(
            plot.absent, [0] * len(plot.absent), transform=axes.get_xaxis_transform(), **style
        )
    if plot.x.log and _has_positive(line.x for line in plot.lines):
        axes.set_xscale("log", nonpositive="mask")
    if plot.y.log and _has_positive(line.y for line in plot.lines):
        axes.set_yscale("log", nonpositive="mask")
    if plot.y.limits:
        axes.set_ylim(*plot.y.limits)
    if not plot.lines:
        _say_missing(axes)
    axes.grid(axis="y")


def _has_positive(arrays: Iterator[Any]) -> bool:
    return any((np.asarray(array, float) > 0).any() for array in arrays)


def _say_missing(axes: Axes) -> None:
    axes.text(0.5, 0.5, "missing", transform=axes.transAxes, ha="center", va="center")


def _label(target: Any, axis: Axis) -> None:
    target.set_label_text(axis.label)
    target.set_minor_locator(ticker.NullLocator())
    if axis.ticks:
        labels = [_shortened(text, LONGEST_TICK) for text in axis.ticks.values()]
        target.set_ticks(list(axis.ticks), labels)
        return
    low, high = target.get_view_interval()
    if target.get_scale() == "log" and high > 8 * low:
        target.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    else:
        target.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis.whole))
    scale, unit = (100, "%") if axis.percent else (1, "")
    target.set_major_formatter(lambda value, _: f"{scale * value:,g}{unit}")


def _draw_tiles(axes: Axes, tiles: Tiles) -> None:
    axes.set_axis_off()
    if tiles.images is None:
        _say_missing(axes)
        return
    count, height, width = tiles.images.shape
    sheet = np.full(
        (math.ceil(count / TILES_PER_ROW), height + 1, TILES_PER_ROW, width + 1), np.nan
    )
    for index, image in enumerate(tiles.images):
        row, column = divmod(index, TILES_PER_ROW)
        sheet[row, :height, column, :width] = image / (np.abs(image).max() or 1)
    sheet = sheet.reshape(-1, TILES_PER_ROW * (width + 1))
    axes.imshow(sheet, cmap="gray", vmin=-1, vmax=1, interpolation="none")
