"""What a figure shows, as plain data. `specs` and `drawing` turn it into a picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

# Every colour must show on a light and on a dark page. Ink is that of the text.
INK, GREY, FAINT = "currentColor", "#7d838c", "#a9afb8"
# Okabe and Ito's colour-blind-safe set without its yellow, which is faint on white, plus a violet.
COLOURS = ("#1a7fc1", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8a5fd3", INK)
# Both go from dark to light, which keeps their order in grey and under colour blindness.
ORDERED = ("#5d50b8", "#3878b9", "#1f9a9a", "#5ab85c", "#cfc522")
HEAT = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")
MARKERS = ("o", "s", "^", "D", "v", "<", ">", "p")
DARK_TO_LIGHT = "Layers go from dark (first) to light (last)."
MOST_LABELS, LONGEST_TICK = 13, 16

Dash = Literal["solid", "dashed", "dotted", "none"]


@dataclass(frozen=True)
class Look:
    colour: str = INK
    marker: str = ""
    dash: Dash = "solid"
    bold: bool = False

    @property
    def name(self) -> str:
        """A legend's entry that is no single line stands for all lines with this name."""
        return f"look: {self.dash}{self.marker}"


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
    layer: str = ""  # if the whole line describes one layer


@dataclass
class Axis:
    label: str
    log: bool = False
    percent: bool = False
    whole: bool = False  # ticks at whole numbers only
    ticks: dict[float, str] = field(default_factory=dict)
    limits: tuple[float, float | None] | None = None
    layers: Sequence[str] = ()  # the name of each position, if this axis counts layers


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


@dataclass
class Dots:
    points: np.ndarray  # (count, 2), within ±1
    colours: Sequence[str]
    title: str = ""


Panel = Plot | HeatMap | Tiles | Dots
ABSENT_LABEL, ABSENT_LOOK = "no result", Look(GREY, "x", "none")


@dataclass
class Chart:
    name: str  # the start of its file name
    title: str
    how_to_read: str
    panels: Sequence[Panel]
    keys: dict[str, Look] = field(default_factory=dict)  # legend entries that are no single line

    @property
    def plots(self) -> list[Plot]:
        return [panel for panel in self.panels if isinstance(panel, Plot)]

    @property
    def names_runs(self) -> bool:
        return any(len(line.runs) for plot in self.plots for line in plot.lines)

    @property
    def legend(self) -> dict[str, Look]:
        lines = {line.label: line.look for plot in self.plots for line in plot.lines if line.label}
        absent = {ABSENT_LABEL: ABSENT_LOOK} if any(plot.absent for plot in self.plots) else {}
        return lines | self.keys | absent


def nth_look(index: int) -> Look:
    return Look(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)])


def ordered_colours(count: int) -> list[str]:
    return [f"#{colour.tobytes().hex()}" for colour in ramp(ORDERED, np.linspace(0, 1, count))]


def ramp(stops: Sequence[str], shares: np.ndarray) -> np.ndarray:
    """Return red, green and blue bytes for each share of the way through `stops`."""
    channels = np.array([list(bytes.fromhex(stop[1:])) for stop in stops]).T
    places = np.linspace(0, 1, len(stops))
    return np.stack([np.interp(shares, places, each) for each in channels], -1).astype(np.uint8)


def thinned(count: int, most: int = MOST_LABELS) -> list[int]:
    """Return evenly spaced positions, the first and the last among them."""
    step = max(math.ceil((count - 1) / (most - 1)), 1)
    return [*range(0, count - 1 - step // 2, step), count - 1] if count else []


def layer_axis(layers: Sequence[str], most: int = MOST_LABELS) -> Axis:
    """Long names lose their start. If that leaves two alike, the layers go by number."""
    names, label = list(map(_end_of, layers)), "Layer"
    if len(set(names)) < len(names):
        names, label = [str(number + 1) for number in range(len(layers))], "Layer number"
    return Axis(label, ticks={at: names[at] for at in thinned(len(names), most)}, layers=layers)


def _end_of(name: str) -> str:
    if len(name) <= LONGEST_TICK:
        return name
    end = name[1 - LONGEST_TICK :]
    # Whole words read better, unless only a number would be left.
    words = end.partition(".")[2]
    return f"…{words if '.' in words else end}"


def line_per_layer(
    layers: Sequence[str], xs: Any, ys: Any, marker: str = "", dash: Dash = "solid"
) -> list[Line]:
    """`xs` and `ys` have a row per layer, or one row for all."""
    xs, ys = np.broadcast_arrays(np.asarray(xs, float), np.asarray(ys, float))
    labelled = thinned(len(layers)) if dash == "solid" else []
    return [
        Line(xs[i], ys[i], Look(colour, marker, dash), name if i in labelled else "", layer=name)
        for i, (name, colour) in enumerate(zip(layers, ordered_colours(len(layers)), strict=True))
    ]


def level(value: float, xs: Sequence[float], label: str, dash: Dash = "dotted") -> list[Line]:
    """Return a horizontal line across `xs`, or none if the value is missing."""
    if np.isnan(value):
        return []
    return [Line([min(xs), max(xs)], [value, value], Look(GREY, dash=dash), label)]
