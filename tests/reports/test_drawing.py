"""What Vega draws, read back from its SVG."""

import multiprocessing
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from layerscope.reports import drawing
from layerscope.reports.charts import Axis, Line, Look, Plot

RED = "#ff0000"


def marks(line, kind, y=None):
    svg = ElementTree.fromstring(drawing.drawn(Plot(Axis("x"), y or Axis("y"), [line])).svg)
    groups = (group for group in svg.iter() if f"mark-{kind} role-mark" in group.get("class", ""))
    return [mark for group in groups for mark in group if RED in mark.attrib.values()]


def heights(path):
    return [float(y) for y in re.findall(r"[ML][-\d.]+,([-\d.]+)", path.get("d", ""))]


@pytest.mark.parametrize(("log", "middle"), [(False, 9 / 99), (True, 1 / 2)])
def test_a_value_is_drawn_where_its_scale_puts_it(log, middle):
    (path,) = marks(Line([0, 1, 2], [1, 10, 100], Look(RED)), "line", Axis("y", log=log))
    low, between, high = heights(path)
    assert high < low
    assert (between - low) / (high - low) == pytest.approx(middle, abs=1e-3)


@pytest.mark.parametrize("missing", [np.nan, np.inf, 0])
def test_a_value_that_has_no_place_leaves_a_gap(missing):
    line = Line(range(5), [1, 2, missing, 2, 1], Look(RED, "o"))
    (path,) = marks(line, "line", Axis("y", log=True))
    assert re.sub("[^ML]", "", path.get("d")) == "MLML"
    assert len(marks(line, "symbol", Axis("y", log=True))) == 4


def test_loose_points_are_not_joined_and_only_known_bars_are_drawn():
    line = Line([0, 2, 1], [1, 2, 3], Look(RED, "o", "none"), bars=([0, np.nan, 2], [2, 3, 4]))
    assert [heights(path) for path in marks(line, "line")] == [[]]
    assert (len(marks(line, "symbol")), len(marks(line, "rule"))) == (3, 2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_is_forked_after_drawing_draws_the_same():
    plot = Plot(Axis("Γ"), Axis("y"), [Line([0, 1], [0, 1], Look(RED))])
    here = drawing.drawn(plot).svg
    drawing._svg.cache_clear()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(drawing.drawn, [plot]).get(timeout=120).svg == here


def test_vega_is_bundled_once_and_needs_no_writable_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing.vl_convert, "javascript_bundle", lambda _: next(bundles))
    bundles, script = iter(["first", "second"]), drawing.vega_script.__wrapped__
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [script(), script()] == ["first", "first"]
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    assert script() == "second"
