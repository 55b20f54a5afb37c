"""What a figure shows, as plain data. `drawing` turns it into a picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

# Okabe and Ito's colour-blind-safe set without its yellow, which is faint on white, plus a wine.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#222222")
MARKERS = ("o", "s", "^", "D", "v", "<", ">", "p")
INK, GREY, FAINT = "#222222", "#767676", "#cccccc"
DARK_TO_LIGHT = "Layers go from dark (first) to light (last)."
MOST_LABELS, LONGEST_TICK = 13, 16

Dash = Literal["solid", "dashed", "dotted", "none"]


@dataclass(frozen=True)
class Look:
    colour: str = INK
    marker: str = ""
    dash: Dash = "solid"


@dataclass
class Line:
    """A NaN leaves a gap. A line without a label stays out of the legend."""

    x: Any
    y: Any
    look: Look
    label: str = ""
    band: tuple[Any, Any] | None = None  # low and high
    bars: tuple[Any, Any] | None = None
    # The name of its run, or of each point's run. Hovering shows it, and the filters go by it.
    runs: str | Sequence[str] = ""


@dataclass
class Axis:
    label: str
    log: bool = False
    percent: bool = False
    whole: bool = False  # ticks at whole numbers only
    ticks: dict[float, str] = field(default_factory=dict)
    limits: tuple[float, float | None] | None = None


@dataclass
class Plot:
    x: Axis
    y: Axis
    lines: list[Line]
    title: str = ""
    absent: list[float] = field(default_factory=list)  # the x of trials that have no result


@dataclass
class HeatMap:
    x: Axis
    y: Axis
    values: np.ndarray  # a row for each y, from the bottom
    label: str
    title: str = ""
    limits: tuple[float, float] = (0, 1)  # the values at the two ends of the colours
    percent: bool = False


@dataclass
class Tiles:
    images: np.ndarray | None  # (count, height, width), signed; None if missing
    title: str


Panel = Plot | HeatMap | Tiles
ABSENT_LABEL, ABSENT_LOOK = "no result", Look(GREY, "x", "none")


@dataclass
class Chart:
    name: str  # the start of its file name
    title: str
    how_to_read: str
    panels: Sequence[Panel]
    keys: dict[str, Look] = field(default_factory=dict)  # legend entries that are no single line

    @property
    def legend(self) -> dict[str, Look]:
        plots = [panel for panel in self.panels if isinstance(panel, Plot)]
        lines = {line.label: line.look for plot in plots for line in plot.lines if line.label}
        absent = {ABSENT_LABEL: ABSENT_LOOK} if any(plot.absent for plot in plots) else {}
        return lines | self.keys | absent


def nth_look(index: int) -> Look:
    return Look(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)])


def ordered_colours(count: int) -> list[str]:
    """Go from dark to light, which keeps the order in grey and under colour blindness."""
    return [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 0.9, count))]


def thinned(count: int, most: int = MOST_LABELS) -> list[int]:
    """Return evenly spaced positions, the first and the last among them."""
    step = max(math.ceil((count - 1) / (most - 1)), 1)
    return [*range(0, count - 1 - step // 2, step), count - 1] if count else []


def layer_axis(layers: Sequence[str], most: int = MOST_LABELS) -> Axis:
    """Long names lose their start. If that leaves two alike, the layers go by number."""
    names = [
        name if len(name) <= LONGEST_TICK else f"…{name[1 - LONGEST_TICK :]}" for name in layers
    ]
    label = "Layer"
    if len(set(names)) < len(names):
        names, label = [str(number + 1) for number in range(len(layers))], "Layer number"
    return Axis(label, ticks={position: names[position] for position in thinned(len(names), most)})


def line_per_layer(
    layers: Sequence[str], xs: Any, ys: Any, marker: str = "", dash: Dash = "solid"
) -> list[Line]:
    """`xs` and `ys` have a row per layer, or one row for all."""
    xs, ys = np.broadcast_arrays(np.asarray(xs, float), np.asarray(ys, float))
    labelled = thinned(len(layers)) if dash == "solid" else []
    return [
        Line(xs[i], ys[i], Look(colour, marker, dash), layers[i] if i in labelled else "")
        for i, colour in enumerate(ordered_colours(len(layers)))
    ]


def level(value: float, xs: Sequence[float], label: str, dash: Dash = "dotted") -> list[Line]:
    """Return a horizontal line across `xs`, or none if the value is missing."""
    if np.isnan(value):
        return []
    return [Line([min(xs), max(xs)], [value, value], Look(GREY, dash=dash), label)]
