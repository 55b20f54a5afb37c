"""The page in Chromium, as a reader uses it."""

import io
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader

from layerscope.datasets.origins import Origin
from layerscope.feature_files import Features
from layerscope.metrics import Metric
from layerscope.options import Options
from layerscope.profiling import profile_of
from layerscope.reports.glossary import TERMS
from layerscope.reports.page import render_fragment, render_report
from layerscope.reports.specs import WIDTH
from layerscope.reports.tables import layer_table
from layerscope.runs import Run
from layerscope.studies import STUDIES
from tests.browser import browser_page
from tests.reports.builders import geometry, model, montavon_study, oyallon_study

pytestmark = pytest.mark.servers
# A busy machine must not fail a test.
expect.set_options(timeout=30_000)
ODD = "</script><b>"
CLASSES = np.array([ODD, "cat", "'\"\\${x}"])
PIXELS = {ODD: (255, 0, 0), "cat": (0, 255, 0), CLASSES[2]: (0, 0, 255)}
LAYERS = ["first", f"{ODD}'\\", "last"]
MISLABELLED = 5


def probed(**shown):
    truth = np.arange(120) % 3
    noise = np.random.default_rng(0).normal(size=(120, 4))
    layers = {
        name: noise + gap * np.eye(4)[truth] for name, gap in zip(LAYERS, (0, 2, 9), strict=True)
    }
    labels = CLASSES[np.where(np.arange(120) == MISLABELLED, 1, truth)]
    origin = Origin(np.arange(120), **{key: show(labels) for key, show in shown.items()})
    features = Features(layers, labels, None, None)
    return profile_of([features], {"train": origin}, Options(probes=["linear", "knn", "cka"]))


@pytest.fixture(scope="module")
def profile():
    return probed(picture=lambda labels: lambda at: Image.new("RGB", (8, 8), PIXELS[labels[at]]))


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def show(browser, tmp_path):
    """Open HTML from disk. Any complaint in the console or other request fails the test."""
    faults = []

    def opened(html, **options):
        (path := tmp_path / "report.html").write_text(html, encoding="utf-8")
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | options)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        own = (path.as_uri(), "data:", "blob:")
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield opened
    for context in browser.contexts[1:]:
        context.close()
    assert faults == []


def dot(page, rows, at):
    """Return where on the canvas a row of `Profile.map` is drawn."""
    box = page.locator(".stage canvas").bounding_box()
    half = (min(box["width"], box["height"]) - 24) / 2
    x, y = half * float(rows.x[at]), half * float(rows.y[at])
    return {"x": box["width"] / 2 + x, "y": box["height"] / 2 - y}


def lines(figure):
    return figure.locator(".vega .mark-line path[stroke]")


def test_every_panel_follows_the_slider_and_a_sample_can_be_pointed_at_and_chosen(show, profile):
    page = show(render_report([Run.of(profile)]), reduced_motion="reduce")
    for part in (".lead", ".hero .vega", ".stage canvas"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    rule = page.locator(".hero .vega .role-mark.mark-rule line").first
    before = rule.get_attribute("transform")
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.locator(".layer-bar output")).to_have_text(f"2 of 3 {LAYERS[1]}")
    expect(page.locator(".card:visible h4").first).to_have_text(f"At {LAYERS[1]}")
    expect(page.locator("tr.chosen td").nth(1)).to_have_text(LAYERS[1])
    expect(rule).not_to_have_attribute("transform", before)
    expect(page.locator(".map")).to_contain_text(f"keeps {profile.arrays['map/kept'][1]:.0%}")

    rows, canvas = profile.map(LAYERS[1]), page.locator(".stage canvas")
    at = int(np.argmax(rows["label"] == ODD))
    canvas.hover(position=dot(page, rows, at))
    expect(page.locator(".tip b")).to_have_text(ODD)
    expect(page.locator(".tip")).to_contain_text(f"{rows.split[at]} row {rows['index'][at]} ")
    pixel = "tile => [...tile.getContext('2d').getImageData(48, 48, 1, 1).data]"
    assert page.locator(".tip canvas").evaluate(pixel)[:3] == pytest.approx(PIXELS[ODD], abs=12)
    canvas.click(position=dot(page, rows, at))
    neighbours = rows["label"].to_numpy()[profile.arrays["map/neighbours"][:, at].ravel()]
    expect(page.locator(".journey .other")).to_have_text(list(neighbours))

    canvas.press("Escape")
    expect(page.locator(".journey")).to_be_hidden()
    page.get_by_role("combobox").select_option("boundary")
    expect(page.locator(".map .legend button")).to_have_text(
        ["inside its class", "on the boundary"]
    )
    page.get_by_label("Play").click()
    expect(page.locator(".layer-bar output")).to_have_text("1 of 3 first")
    expect(page.locator(".layer-bar output")).to_have_text("3 of 3 last")


def test_charts_answer_tables_sort_and_doubtful_labels_download(show, profile):
    page = show(render_report([Run.of(profile)]))
    chart = page.locator(".hero .chart")
    expect(lines(chart)).to_have_count(3)
    # Once the panel has its size, since that moves its marks.
    expect(chart.locator(".vega svg")).not_to_have_attribute("width", str(WIDTH))
    chart.locator(".vega .mark-symbol path").nth(1).click(force=True)
    score = f"Test accuracy: {profile.values('linear_accuracy')[1]:.1%}"
    expect(page.locator(".tip div")).to_contain_text(["linear", f"Layer: {LAYERS[1]}", score])
    expect(page.get_by_role("slider")).to_have_value("1")
    chart.get_by_role("button", name="chance").click()
    expect(lines(chart)).to_have_count(2)
    chart.get_by_role("button", name="1-NN").dblclick()
    expect(lines(chart)).to_have_count(1)

    expect(page.locator(".lead dfn")).to_have_text(["features", "linear accuracy", "chance"])
    page.locator(".lead dfn").last.focus()
    expect(page.locator(".tip")).to_have_text(TERMS["chance"])

    table = page.locator("table").first
    table.get_by_role("button", name="linear", exact=True).press("Enter")
    expect(table.locator("td:nth-child(2)")).to_have_text(LAYERS[::-1])

    expect(page.locator(".sample").first).to_contain_text(f"given cat suggested {CLASSES[2]}")
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    assert list(pd.read_csv(download.value.path())["index"]) == [MISLABELLED]


def test_texts_work_by_keyboard_in_a_sandboxed_frame_like_mlflows(show):
    texts = probed(text=lambda labels: lambda at: f"<img src=x> {labels[at]} number {at}")
    page = show(
        '<!doctype html><iframe sandbox="allow-scripts" width="1200" height="760"></iframe>'
    )
    page.evaluate(
        "html => frames[0].location = URL.createObjectURL(new Blob([html], {type: 'text/html'}))",
        render_report([Run.of(texts), Run.of(texts)]),
    )
    frame = page.frame_locator("iframe")
    expect(lines(frame.locator(".hero .chart").first).first).to_be_attached()
    canvas, first = frame.locator(".stage canvas").first, texts.map("last").iloc[0]
    canvas.press("ArrowRight")
    canvas.press("Enter")
    expect(frame.locator(".who q")).to_have_text(
        f"<img src=x> {first.label} number {first['index']}"
    )
    frame.get_by_role("link", name="2. features").first.click()
    expect(frame.get_by_role("heading", level=2, name="2. features")).to_be_in_viewport()


def test_two_fragments_share_a_notebooks_page(show, profile):
    page = show("<!doctype html><meta charset=utf-8>" + 2 * render_fragment(Run.of(profile)))
    page.get_by_role("slider").last.press("Home")
    expect(page.locator(".layer-bar output")).to_have_text(["3 of 3 last", "1 of 3 first"])


def test_200_runs_are_filtered_by_their_parameters(show):
    runs = [
        replace(model(f"m{at}", [0.2, 0.3 + at / 400]), params={"size": at % 4, ODD: at % 5})
        for at in range(200)
    ]
    page = show(render_report(runs))
    section = page.locator("#comparison")
    expect(lines(section)).to_have_count(201)
    assert section.locator(".legend button").count() == 10
    section.get_by_label("size").select_option("3")
    section.get_by_label(ODD).select_option("0")
    expect(section.locator("tbody tr:visible td:first-child")).to_have_text(
        [f"{at + 1}. m{at}" for at in range(15, 200, 20)]
    )
    expect(lines(section)).to_have_count(11)


def test_without_scripts_the_findings_tables_and_figures_remain(show, profile):
    page = show(render_report([Run.of(profile)]), java_script_enabled=False, color_scheme="dark")
    expect(page.locator(".lead")).to_have_text(profile.findings[0])
    for part in (".hero .panel svg", ".stage svg", "table", ".card:visible", ".sample"):
        expect(page.locator(part).first).to_be_visible()
    expect(page.get_by_role("slider")).to_be_hidden()
    # The charts' ink follows the dark scheme.
    expect(page.locator(".layerscope")).to_have_css("background-color", "rgb(18, 20, 23)")
    expect(page.locator(".panel svg text").first).to_have_css("fill", "rgb(230, 232, 235)")


def test_the_studies_page_fits_a_phone_and_its_tables_fit_a_desktop(show, profile):
    page = show(render_report([*oyallon_study(), *montavon_study(), Run.of(profile)], STUDIES))
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    overflows = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert page.locator(".scroll").evaluate_all(overflows) == 0
    for panel in page.locator(".panel:has(script)").all():
        panel.scroll_into_view_if_needed()
        expect(panel.locator(".vega svg")).to_be_attached()
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator("html").evaluate_all(overflows) == 0
    assert page.locator(".panel").first.bounding_box()["width"] >= 300


def test_the_pdf_of_48_layers_holds_every_table_cell(show):
    deep = geometry(48)
    # As wide as the table of a profile with every probe, in cells that are found nowhere else.
    names = [f"metric{number}" for number in range(18)]
    cells = 1000 + np.arange(18 * 48) + 0.25
    more = pd.DataFrame({"layer": deep.layers * 18, "metric": np.repeat(names, 48), "value": cells})
    metrics = [Metric(name, format=".2f", headline=False) for name in names]
    deep = replace(deep, table=pd.concat([deep.table, more]), metrics=deep.metrics + metrics)
    pdf = PdfReader(io.BytesIO(show(render_report([Run.of(deep)])).pdf(format="A4")))
    printed = Counter(re.findall(r"\S+", " ".join(page.extract_text() for page in pdf.pages)))
    rows = layer_table(deep).rows
    wanted = Counter(word for row in rows for cell in row.cells.values() for word in cell.split())
    assert len(rows) == 48
    assert wanted - printed == Counter()
