"""Each panel as a Vega specification, from which the page and the files are both drawn.

Users' text goes into data and signals' values, and never into an expression. The page's script
sets the signals of `CONTROLS`, and reads `tip` and `pointedLayer`.
"""

import base64
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from layerscope.reports.charts import (
    ABSENT_LABEL,
    ABSENT_LOOK,
    FAINT,
    GREY,
    HEAT,
    INK,
    LONGEST_TICK,
    Axis,
    Dots,
    HeatMap,
    Line,
    Look,
    Panel,
    Plot,
    Tiles,
    ramp,
)

Spec = dict[str, Any]

# In pixels. A panel is as wide as a phone.
WIDTH, HEIGHT, LETTER = 360, 270, 6
TILES_PER_ROW, LONGEST_LABEL, LONGEST_Y_TICK = 6, 52, 26
# The first of these comes with vl-convert, so that text is measured alike on every machine.
FONT = "Liberation Sans, Arial, sans-serif"
DASHES = {"solid": [], "dashed": [5, 3], "dotted": [1.5, 3], "none": []}
SHAPES = {
    "o": "circle",
    ".": "circle",
    "s": "square",
    "^": "triangle-up",
    "v": "triangle-down",
    "<": "triangle-left",
    ">": "triangle-right",
    "D": "diamond",
    "p": "M0-1.1L1.05-.34L.65.89H-.65L-1.05-.34Z",
    "*": "M0-2L.5-.7L1.9-.6L.8.3L1.2 1.6L0 .85L-1.2 1.6L-.8.3L-1.9-.6L-.5-.7Z",
    "x": "M-1.4-1L-1-1.4L0-.4L1-1.4L1.4-1L.4 0L1.4 1L1 1.4L0 .4L-1 1.4L-1.4 1L-.4 0Z",
}
_TEXT = {"labelFont": FONT, "labelColor": INK, "labelFontSize": 11}
CONFIG = {
    "aria": False,
    "axis": _TEXT
    | {"titleFont": FONT, "titleColor": INK, "titleFontSize": 11.5, "titleFontWeight": "normal"}
    | {"labelOpacity": 0.75, "domainColor": FAINT, "tickColor": FAINT, "titlePadding": 7}
    | {"gridColor": GREY, "gridOpacity": 0.18, "labelOverlap": True, "labelSeparation": 3},
    "axisY": {"domain": False, "ticks": False, "labelPadding": 6},
    "legend": _TEXT,
    "title": {"font": FONT, "color": INK, "fontSize": 12, "frame": "group", "offset": 8},
    "text": {"font": FONT, "fill": INK},
}
CONTROLS: Spec = {"hidden": [], "only": None, "focus": None, "excluded": [], "layer": None}
POINTER = {
    "name": "pointer",
    "value": None,
    "on": [
        {"events": "view:pointermove, view:pointerdown", "update": "xy()"},
        {"events": "view:mouseout[!event.item], view:pointercancel", "update": "null"},
    ],
}
# A line answers to its label, its layer, its run and its look.
_NAMES = ("datum.label", "datum.layer", "datum.run", "datum.look")


def spec_of(panel: Panel) -> Spec:
    if isinstance(panel, Plot):
        body = _plot(panel)
    elif isinstance(panel, HeatMap):
        body = _heat_map(panel)
    else:
        body = _tiles(panel) if isinstance(panel, Tiles) else _dots(panel)
    title = {"title": {"text": shortened(panel.title, LONGEST_LABEL)}} if panel.title else {}
    fit = {"type": "fit", "contains": "padding", "resize": True}
    frame = {"width": WIDTH, "height": HEIGHT, "padding": 4, "autosize": fit, "config": CONFIG}
    return frame | title | body


def legend_spec(legend: dict[str, Look], source: str, width: float) -> Spec:
    """For the files. The page has a legend of buttons."""
    labels = [shortened(label, LONGEST_LABEL) for label in legend]
    entry = 42 + LETTER * max(map(len, labels), default=0)
    columns = max(int(width / entry), 1)
    rows = [
        _look(look)
        | {"x": 10 + at % columns * entry, "y": 10 + at // columns * 17, "text": labels[at]}
        for at, look in enumerate(legend.values())
    ]
    bottom = 14 + 17 * math.ceil(len(rows) / columns)
    place = {"y": {"field": "y"}, "x": {"field": "x"}}
    stroke = {"x2": {"field": "x", "offset": 24}, "opacity": {"field": "stroked"}}
    credit = {"x": 10, "y": bottom, "fill": GREY, "fontSize": 9}
    marks = [
        _mark("rule", "keys", place | _stroke("datum") | stroke),
        _mark("symbol", "keys", place | _symbol() | {"x": {"field": "x", "offset": 12}}),
        _mark("text", "keys", place | {"text": {"field": "text"}}, dx=29, dy=4),
        _mark("text", None, {}, text=shortened(source, int(width / 4.7)), **credit),
    ]
    frame = {"width": width, "height": bottom + 8, "autosize": "none", "config": CONFIG}
    return frame | {"data": [{"name": "keys", "values": rows}], "marks": marks}


def shortened(text: str, longest: int) -> str:
    # SVG has no place for control characters.
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    head = longest // 3
    return text if len(text) <= longest else f"{text[:head]}…{text[head + 1 - longest :]}"


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _mark(kind: str, data: str | None, encoding: Spec, **values: Any) -> Spec:
    update = {name: {"value": value} for name, value in values.items()} | encoding
    return {"type": kind, "encode": {"update": update}} | ({"from": {"data": data}} if data else {})


def _signals(values: Spec, **expressions: str) -> list[Spec]:
    return [
        POINTER,
        *({"name": name, "value": value} for name, value in (CONTROLS | values).items()),
        *({"name": name, "update": update} for name, update in expressions.items()),
    ]


def _filter(expression: str) -> Spec:
    return {"type": "filter", "expr": expression}


def _formula(name: str, expression: str) -> Spec:
    return {"type": "formula", "as": name, "expr": expression}


def _numbers(values: Any, positive: bool = False) -> list[float | None]:
    return [
        float(f"{value:.6g}") if math.isfinite(value) and (value > 0 or not positive) else None
        for value in np.asarray(values, float).ravel()
    ]


def _words(name: str, axis: Axis) -> Spec:
    longest = LONGEST_TICK if name == "x" else LONGEST_Y_TICK
    return {
        f"{name}Title": axis.label.removesuffix(" (log scale)"),
        f"{name}Ticks": [shortened(text, longest) for text in axis.ticks.values()],
        f"{name}Places": _numbers(list(axis.ticks)),
        f"{name}Layers": list(axis.layers),
    }


def _said(name: str, axis: Axis, value: str) -> str:
    """Return an expression for a value on this axis, in words."""
    if axis.layers:
        return f"{name}Layers[round({value})]"
    at = f"indexof({name}Places, {value})"
    return f"({at} < 0 ? {_formatted(value, axis.percent)} : {name}Ticks[{at}])"


def _formatted(value: str, percent: bool) -> str:
    style = ".1%" if percent else ",.5~g"
    return f"format({value}, '{style}')"


def _axis(name: str, axis: Axis, room: int = WIDTH - 60, **more: Any) -> Spec:
    spec: Spec = {"scale": name, "orient": "bottom" if name == "x" else "left", "tickCount": 5}
    spec |= {"title": shortened(axis.label, LONGEST_LABEL), **more}
    if not axis.ticks:
        style = ("~%" if axis.log else "%") if axis.percent else ",~r" if axis.log else ",f"
        return spec | {"format": style} | ({"tickMinStep": 1} if axis.whole else {})
    label = {"text": {"signal": f"{name}Ticks[indexof({name}Places, datum.value)]"}}
    spec |= {"values": {"signal": f"{name}Places"}, "encode": {"labels": {"update": label}}}
    longest = min(max(map(len, axis.ticks.values())), LONGEST_TICK)
    if name == "x" and LETTER * (longest + 1) * len(axis.ticks) > room:
        spec |= {"labelAngle": -45, "labelAlign": "right", "labelBaseline": "middle"}
        spec |= {"labelOverlap": False, "labelPadding": 5}
    return spec | {"tickCount": 100}


def _look(look: Look) -> Spec:
    return {
        "look": look.name,
        "colour": look.colour,
        "dash": DASHES[look.dash],
        "width": 3 if look.bold else 1.1 if look.colour == FAINT else 1.7,
        "stroked": int(look.dash != "none"),
        "shape": SHAPES.get(look.marker, "circle"),
        "size": {"": 0, ".": 14}.get(look.marker, 50 if look.dash == "none" else 30),
    }


def _stroke(of: str) -> Spec:
    fields = {"stroke": "colour", "strokeDash": "dash", "strokeWidth": "width"}
    return {name: {"signal": f"{of}.{field}"} for name, field in fields.items()}


def _symbol() -> Spec:
    return {"fill": {"field": "colour"}, "shape": {"field": "shape"}, "size": {"field": "size"}}


def _line(line: Line, x: Axis, y: Axis) -> Spec:
    low, high = line.band or line.bars or ((), ())
    row: Spec = _look(line.look) | {"label": line.label, "layer": line.layer}
    row |= {"size": row["size"] / 2.5} if row["stroked"] and len(line.x) > 25 else {}
    return row | {
        "runs": line.runs if isinstance(line.runs, str) else list(line.runs),
        "spread": "band" if line.band else "bars" if line.bars else "",
        "x": _numbers(line.x, x.log),
        **{name: _numbers(v, y.log) for name, v in (("y", line.y), ("low", low), ("high", high))},
    }


def _plot(plot: Plot) -> Spec:
    lines: list[Spec] = [
        _line(line, plot.x, plot.y) | {"id": at} for at, line in enumerate(plot.lines)
    ]
    absent = [x for x in _numbers(plot.absent, plot.x.log) if x is not None]
    xs = [x for line in lines for x in line["x"] if x is not None] + absent + list(plot.x.ticks)
    # A tick needs room, even where it has no point.
    y_ticks = [_numbers(list(plot.y.ticks), plot.y.log)] if plot.y.ticks else []
    y = {"fields": [{"data": "points", "field": name} for name in ("y", "low", "high")] + y_ticks}
    low, high = _said("y", plot.y, "near.low"), _said("y", plot.y, "near.high")
    name = "near.run || near.label || near.layer"
    tip = (
        f"[{name}, xTitle + ': ' + {_said('x', plot.x, 'near.x')},"
        f" yTitle + ': ' + {_said('y', plot.y, 'near.y')}"
        f" + (isValid(near.low) && isValid(near.high) ? ' (' + {low} + ' to ' + {high} + ')' : '')]"
    )
    return {
        "signals": _signals(
            _words("x", plot.x) | _words("y", plot.y),
            near="pointer && data('nearest')[0] ? data('nearest')[0].point : null",
            tip=f"near ? {tip} : null",
            pointedLayer="near ? xLayers[round(near.x)] || near.layer : null",
        ),
        "data": _plot_data(lines, absent),
        "scales": [
            _scale("x", plot.x, _numbers([min(xs, default=1), max(xs, default=1)]), padding=12),
            _scale("y", plot.y, y, **({"padding": 12} if plot.y.ticks else {"nice": True})),
        ],
        "axes": [_axis("x", plot.x), _axis("y", plot.y, grid=True)],
        "marks": _plot_marks() if lines or absent else [_missing()],
    }


def _scale(name: str, axis: Axis, domain: Any, **more: Any) -> Spec:
    low, high = axis.limits or (None, None)
    limits = {"domainMin": low, "domainMax": high}
    return {
        "name": name,
        "type": "log" if axis.log else "linear",
        "domain": domain,
        "range": "width" if name == "x" else "height",
        "zero": False,
        "clamp": True,
        **(more | {"nice": False, "padding": 8} if axis.log else more),
        **{key: float(value) for key, value in limits.items() if value is not None},
    }


def _plot_data(lines: list[Spec], absent: list[float]) -> list[Spec]:
    hidden = " || ".join(f"indexof(hidden, {name}) >= 0" for name in _NAMES)
    is_shown = _filter(f"only ? {_answers_to('only')} : !({hidden})")
    away = "pow(scale('x', datum.x) - pointer[0], 2) + pow(scale('y', datum.y) - pointer[1], 2)"
    return [
        {
            "name": "all",
            "values": lines,
            "transform": [
                {"type": "flatten", "fields": ["x", "y", "low", "high"], "index": "at"},
                _formula("run", "isArray(datum.runs) ? datum.runs[datum.at] : datum.runs"),
                is_shown,
                _filter("indexof(excluded, datum.run) < 0"),
                _formula("defined", "isValid(datum.x) && isValid(datum.y)"),
            ],
        },
        {"name": "points", "source": "all", "transform": [_filter("datum.defined")]},
        {"name": "marked", "source": "points", "transform": [_filter("datum.size")]},
        {
            "name": "bars",
            "source": "points",
            "transform": [
                _filter("datum.spread == 'bars' && isValid(datum.low) && isValid(datum.high)")
            ],
        },
        {
            "name": "absent",
            "values": [{"x": x, "label": ABSENT_LABEL} | _look(ABSENT_LOOK) for x in absent],
            "transform": [is_shown],
        },
        {
            "name": "nearest",
            "source": "points",
            "transform": [
                _filter("pointer"),
                _formula("away", f"pointer ? {away} : 0"),
                {"type": "aggregate", "fields": ["away"], "ops": ["argmin"], "as": ["point"]},
            ],
        },
    ]


def _answers_to(signal: str) -> str:
    return f"indexof([{', '.join(_NAMES)}], {signal}) >= 0"


def _plot_marks() -> list[Spec]:
    x, y = {"x": {"scale": "x", "field": "x"}}, {"y": {"scale": "y", "field": "y"}}
    ends = {"y": {"scale": "y", "field": "low"}, "y2": {"scale": "y", "field": "high"}}
    is_focused = _answers_to("focus")
    dimmed = {"opacity": {"signal": f"!focus || {is_focused} ? 1 : 0.12"}}
    stands_out = f"(focus && {is_focused} || near && near.id == datum.id)"
    is_chosen = "layer && datum.layer == layer"
    fading = "clamp(500 / length(data('points')), 0.25, 1)"
    emphasis = {
        "strokeWidth": {"signal": f"datum.width + ({stands_out} || {is_chosen} ? 1.4 : 0)"},
        "stroke": {"signal": f"{stands_out} && datum.colour == '{FAINT}' ? '{INK}' : datum.colour"},
        # The more faint lines there are, the fainter each is.
        "strokeOpacity": {"signal": f"datum.colour == '{FAINT}' && !{stands_out} ? {fading} : 1"},
        "defined": {"signal": "datum.defined && datum.stroked > 0"},
    }
    band = {
        "fill": {"field": "colour"},
        "defined": {"signal": "datum.spread == 'band' && isValid(datum.low) && datum.defined"},
    }
    in_order = {"sort": {"field": "datum.at"}}
    return [
        _chosen_layer(),
        {
            "type": "group",
            "from": {"facet": {"name": "one", "data": "all", "groupby": ["id", "width"]}},
            "sort": {"field": ["datum.width", "datum.id"]},
            "marks": [
                _mark("area", "one", x | ends | band | dimmed, fillOpacity=0.14) | in_order,
                _mark("line", "one", x | y | _stroke("datum") | emphasis | dimmed) | in_order,
            ],
        },
        _mark("rule", "bars", x | ends | {"stroke": {"field": "colour"}} | dimmed, strokeWidth=1.5),
        _mark("symbol", "marked", x | y | _symbol() | dimmed),
        # On the axis itself, where no value can be read into them.
        _mark("symbol", "absent", x | {"y": {"signal": "height"}} | _symbol()),
        _mark(
            "symbol",
            "nearest",
            {name: {"scale": name, "field": f"point.{name}"} for name in "xy"},
            size=130,
            stroke=INK,
            strokeWidth=1.5,
        ),
    ]


def _chosen_layer() -> Spec:
    at = "indexof(xLayers, layer)"
    place = {"x": {"signal": f"scale('x', max({at}, 0))"}, "y2": {"signal": "height"}}
    return _mark(
        "rule", None, place | {"opacity": {"signal": f"{at} < 0 ? 0 : 0.5"}}, y=0, stroke=INK
    )


def _missing() -> Spec:
    middle = {"x": {"signal": "width / 2"}, "y": {"signal": "height / 2"}}
    return _mark("text", None, middle, text="missing", align="center")


def _picture(pixels: np.ndarray, place: Spec, aspect: bool = False) -> Spec:
    """Enlarged here, since viewers blur small pictures."""
    times = [max(1, 300 // side) for side in pixels.shape[:2]]
    times = [min(times)] * 2 if aspect else times
    file = io.BytesIO()
    Image.fromarray(pixels.repeat(times[0], 0).repeat(times[1], 1)).save(file, "PNG")
    whole = {"width": {"signal": "width"}, "height": {"signal": "height"}}
    url = data_uri(file.getvalue(), "image/png")
    return _mark("image", None, whole | place, url=url, aspect=aspect, smooth=False)


def _heat(shares: np.ndarray) -> np.ndarray:
    """The first row is at the bottom, and a NaN is left clear."""
    colours = ramp(HEAT, np.nan_to_num(shares))
    return np.dstack([colours, np.uint8(255) * np.isfinite(shares)])[::-1]


def _heat_map(heat: HeatMap) -> Spec:
    values, (low, high) = np.asarray(heat.values, float), map(float, heat.limits)
    high += high == low
    rows, columns = values.shape
    cell = "[round(invert('x', pointer[0])), round(invert('y', pointer[1]))]"
    inside = "inrange(pointer[0], [0, width]) && inrange(pointer[1], [0, height])"
    value = "cells[cell[1]][cell[0]]"
    tip = (
        f"[label + ': ' + (isValid({value}) ? {_formatted(value, heat.percent)} : 'missing'),"
        f" xTitle + ': ' + {_said('x', heat.x, 'cell[0]')},"
        f" yTitle + ': ' + {_said('y', heat.y, 'cell[1]')}]"
    )
    bar = {"x": {"signal": "width + 8"}, "width": {"value": 9}}
    scale = _axis("y", Axis(heat.label, percent=heat.percent), offset=17, tickCount=4)
    return {
        "signals": _signals(
            _words("x", heat.x)
            | _words("y", heat.y)
            | {"cells": [_numbers(row.round(4)) for row in values], "label": heat.label},
            cell=f"pointer && {inside} ? {cell} : null",
            tip=f"cell && cells[cell[1]] ? {tip} : null",
            pointedLayer="cell ? xLayers[cell[0]] || yLayers[cell[1]] : null",
        ),
        "scales": [
            _scale("x", Axis(""), [-0.5, columns - 0.5]),
            _scale("y", Axis(""), [-0.5, rows - 0.5]),
            _scale("colour", Axis(""), [low, high]),
        ],
        "axes": [
            _axis("x", heat.x, room=WIDTH // 2),
            _axis("y", heat.y),
            scale | {"scale": "colour", "orient": "right"},
        ],
        "marks": [
            _picture(_heat((values - low) / (high - low)), {}),
            _picture(_heat(np.linspace(0, 1, 64)[:, None]), bar),
            _chosen_layer(),
        ],
    }


def _tiles(tiles: Tiles) -> Spec:
    if tiles.images is None:
        return {"height": 150, "marks": [_missing()]}
    count, height, width = tiles.images.shape
    rows = math.ceil(count / TILES_PER_ROW)
    sheet = np.zeros((rows, height + 1, TILES_PER_ROW, width + 1, 2), np.uint8)
    for index, image in enumerate(tiles.images):
        tile = sheet[index // TILES_PER_ROW, :height, index % TILES_PER_ROW, :width]
        tile[..., 0], tile[..., 1] = 127.5 + 127.5 * image / (np.abs(image).max() or 1), 255
    pixels = sheet.reshape(rows * (height + 1), -1, 2)
    return {"height": 30 + 60 * rows, "marks": [_picture(pixels, {}, aspect=True)]}


def _dots(dots: Dots) -> Spec:
    """A path for each colour is a tenth of the size of a symbol for each point."""
    side = HEIGHT - 30
    places = (dots.points * [1, -1] + 1) * side / 2
    paths = [
        {"colour": colour, "path": "".join(f"M{x:.1f} {y:.1f}h.1" for x, y in own)}
        for colour in dict.fromkeys(dots.colours)
        for own in [places[np.asarray(dots.colours) == colour]]
    ]
    look = {"path": {"field": "path"}, "stroke": {"field": "colour"}}
    size = float(np.clip(110 / math.sqrt(len(places)), 2.5, 6))
    return {
        "width": side,
        "height": side,
        "autosize": "none",
        "padding": {"top": 26, "bottom": 4, "left": 10, "right": 10},
        "data": [{"name": "paths", "values": paths}],
        "marks": [_mark("path", "paths", look, strokeWidth=size, strokeCap="round", opacity=0.85)],
    }
