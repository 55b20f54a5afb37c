import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import layerscope
from layerscope.reports import drawing
from layerscope.reports.charts import HEAT, Plot, layer_axis
from layerscope.reports.content import sections
from layerscope.reports.filters import filters
from layerscope.reports.page import render_fragment, render_report, write_report
from layerscope.reports.tables import Table, run_row
from layerscope.runs import Run
from layerscope.studies import STUDIES
from tests.reports.builders import geometry, model, montavon_study, oyallon_study, results, trial

FILES = ["report.html", "metrics.json", "verdicts.json", "runs.csv"]
FILES += ["plots/accuracy.csv", "plots/depth.csv"]
ODD_NAMES = ["<b>&layer</b>", r"$\bad{x$", "_orig_mod", "=1+1", "層\x07"]


def charts(runs):
    return {chart.name: chart for section in sections(runs, STUDIES) for chart in section.charts}


def files(folder):
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def oddly_named_model():
    run = model("=<i>model</i>", [0.3, 0.6, 0.2, 0.5, 0.6], ODD_NAMES)
    run.profile.samples = pd.DataFrame(
        {
            "split": ["train"],
            "index": 17,
            "source": '"><u>é.png',
            "label": "<s>cat</s>",
            "boundary_layers": 2,
            "prediction_depth": np.nan,
            "neighbour_index": 4.0,
            "neighbour_source": None,
            "neighbour_label": "dog",
        }
    )
    png = io.BytesIO()
    Image.new("RGB", (8, 8)).save(png, "png")
    run.profile.thumbnails = dict.fromkeys(["train/17", "train/4"], png.getvalue())
    return run


def test_both_studies_give_every_figure_with_labelled_axes():
    drawn = charts(oyallon_study() + montavon_study())
    numbers = {name.rsplit("-", 1)[0] for name in drawn}
    assert numbers == {
        *(f"oyallon-{number}" for number in (2, "3-4", 5, 6, 7, 8, 9)),
        *(f"montavon-{number}" for number in (3, 4, 5)),
        "geometry",
        "parameters",
        "layers-by",
    }
    for chart in drawn.values():
        for plot in (panel for panel in chart.panels if isinstance(panel, Plot)):
            assert all([plot.x.label, plot.y.label, plot.lines, chart.legend, chart.how_to_read])


def test_the_variance_figure_shows_each_layers_own_values():
    probed = geometry()
    (plot,) = charts([trial(32, 32, 0.9, probed=probed)])["oyallon-6-variance"].panels
    np.testing.assert_allclose(
        [line.y[1] for line in plot.lines], probed.curve("class_variance", 2)
    )


@pytest.mark.parametrize(("dataset", "published"), [("cifar10", True), ("cifar10-slice", False)])
def test_published_numbers_stand_only_beside_the_same_data(dataset, published):
    runs = [trial(width, width, 0.5, dataset=dataset) for width in (16, 32)]
    page = render_report(runs, STUDIES)
    assert ("published" in page.lower()) == published
    assert ("88.0%" in page) == published
    assert ("no replication" in page) != published


def test_an_unfinished_trial_is_a_gap_and_a_marked_row():
    statuses = {4: "failed", 5: "pruned", 6: "running", 7: "missing"}
    runs = [trial(8, k, None, status=status) for k, status in statuses.items()]
    runs[0].reason = "the loss diverged"
    runs += [trial(8, 0, 0.6), trial(8, 8, 0.8)]
    (plot,) = charts(runs)["oyallon-2-degree"].panels
    np.testing.assert_array_equal(plot.lines[0].y, [0.6, *[np.nan] * 4, 0.8])
    assert plot.absent == [k / 8 for k in statuses]
    page = render_report(runs, STUDIES)
    assert all(f"<td>{text}</td>" in page for text in [*statuses.values(), "the loss diverged"])
    assert "no trial is picked as the best" in page


def test_runs_without_any_result_still_give_a_page():
    failed = montavon_study()[0]
    failed.status, failed.profile, failed.scores = "failed", None, {}
    runs = [trial(8, 8, None, status="failed"), failed, Run("m", "model", "missing", "deleted")]
    assert "3 runs: 2 failed, 1 missing." in render_report(runs, STUDIES)


def test_models_of_different_depth_share_an_axis_with_baseline_and_chance():
    shallow, deep = model("same", [0.3, 0.5]), model("same", [0.2, 0.3, 0.6])
    deep.profile.untrained = model("untrained", [0.2, 0.2, 0.2]).profile
    chart = charts([shallow, deep])["linear_accuracy"]
    lines = {line.label: line for line in chart.panels[0].lines}
    assert list(chart.legend) == ["2. same", "1. same", "chance", "untrained"]
    assert list(lines["1. same"].x) == [0, 1]
    assert list(lines["2. same"].x) == [0, 0.5, 1]
    np.testing.assert_allclose(lines["1. same"].band, [[0.29, 0.49], [0.31, 0.51]])


@pytest.mark.parametrize(("rival", "lead"), [(0.6, "has the best"), (0.699, "cannot tell")])
def test_a_comparison_says_whether_the_leader_is_clear(rival, lead):
    comparison = sections([model("a", [rival]), model("b", [0.3, 0.7])], {})[0]
    assert re.search("“2. b”.* 70.0% at block1", comparison.headlines[0])
    assert lead in comparison.headlines[0]


@pytest.mark.parametrize(
    "pattern", ["b{}", "transformer.layer.{}", "layer.{}.attention.output.dense"]
)
@pytest.mark.parametrize("depth", [1, 2, 13, 14, 50])
def test_layer_ticks_are_few_short_and_distinct(pattern, depth):
    ticks = layer_axis([pattern.format(number) for number in range(depth)]).ticks
    assert {0, depth - 1} <= set(ticks)
    assert len(set(ticks.values())) == len(ticks) <= 13
    assert max(map(len, ticks.values())) <= 16


def test_an_undefined_metric_is_shown_with_its_layers_and_reason():
    run = model("m", [0.3, 0.5])
    run.profile.undefined = {layer: {"margin": "no boundary"} for layer in run.profile.layers}
    assert "margin is undefined at block0, block1: no boundary" in render_fragment(run)


def test_names_stay_text_in_the_page_the_figures_and_the_csv(tmp_path):
    write_report([oddly_named_model()], tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not re.search("<b>&layer|<i>model|<u>é|<s>cat", page)
    assert "&lt;s&gt;cat&lt;/s&gt;" in page
    svg = re.search("<svg xmlns.*?</svg>", page)[0]
    assert set(ODD_NAMES[:4]) <= set(ElementTree.fromstring(svg).itertext())
    assert pd.read_csv(tmp_path / "runs.csv")["run"][0] == "'=<i>model</i>"


def test_a_fragment_has_thumbnails_and_only_scoped_styles():
    fragment = render_fragment(oddly_named_model())
    assert fragment.strip().startswith("<div")
    assert fragment.count('<img alt="" src="data:image/png') == 2
    assert "train row 4" in fragment
    style = re.sub(r"/\*.*?\*/|@media[^{]*{|:is\([^{]*\)", "", fragment.split("style>")[1])
    selectors = ",".join(re.findall(r"([^{}]+){", style)).split(",")
    assert all(re.match(r"\s*\.layerscope\b", selector) for selector in selectors)


def test_equal_runs_give_equal_bytes(tmp_path):
    # These names need several fonts.
    runs = [model("Γᵏ", [0.3, 0.5], ["ᵏ", "b"]), trial(8, 8, 0.7), trial(16, 16, 0.8)]
    write_report(runs, tmp_path / "a", STUDIES)
    drawing._svg.cache_clear()
    write_report(runs, tmp_path / "b", STUDIES)
    written = files(tmp_path / "a")
    assert written == files(tmp_path / "b")
    assert {name.rsplit(".")[-1] for name in written if "figures/" in name} >= {"png", "pdf"}


def test_a_new_report_removes_its_old_figures_and_no_other_file(tmp_path):
    write_report([model("m", [0.3, 0.5])], tmp_path)
    own = ["notes.txt", "figures/accuracy-mine.png", "plots/mine.csv"]
    for name in own:
        (tmp_path / name).write_text("mine")
    write_report([], tmp_path)
    assert set(files(tmp_path)) == {*FILES, *own, "figures/index.json"}


def test_a_list_among_the_parameters_is_one_cell(tmp_path):
    write_report([Run("m", "model", params={"rates": [0.1, 0.2]})], tmp_path)
    assert pd.read_csv(tmp_path / "runs.csv")["rates"][0] == "[0.1, 0.2]"


def test_the_numbers_for_dvc(tmp_path):
    best = trial(8, 4, 0.7, validated=0.9, probed=results(["a"], {"nn_accuracy": [0.1]}))
    write_report([best, trial(16, 16, 0.8, validated=0.8)], tmp_path, STUDIES)
    assert json.loads((tmp_path / "metrics.json").read_text())["sweeps"] == {
        "grid": {"test_accuracy": 0.7, "validation_accuracy": 0.9, "width": 8, "degree": 0.5}
    }
    assert (tmp_path / "plots/accuracy.csv").read_text().splitlines()[:2] == [
        "run,width,degree,test_accuracy",
        f"{best.name},8,0.5,0.7",
    ]
    assert (tmp_path / "plots/depth.csv").read_text().splitlines() == [
        "run,layer,nn_accuracy,svm_accuracy,kpca_error_16,layer_name",
        f"{best.name},1,0.1,,,a",
    ]
    verdict = json.loads((tmp_path / "verdicts.json").read_bytes())["verdicts"][0]
    assert (verdict["id"], verdict["outcome"]) == ("O1", "too little data")
    assert "cifar10, recipe fast, 4 epochs" in verdict["scope"]


def test_the_highest_and_the_last_of_many_runs_stand_out():
    scores = [0.2, 0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.9, 0.75, 0.8, 0.1]
    runs = [model(f"epoch {at}", [0.1, score]) for at, score in enumerate(scores)]
    side_by_side, *details = sections(runs, {})
    assert [(each.title, each.minor) for each in details[:3]] == [
        ("9. epoch 8", False),
        ("12. epoch 11", False),
        ("1. epoch 0", True),
    ]
    lines = side_by_side.charts[0].panels[0].lines
    assert [line.runs for line in lines if line.look.bold] == ["9. epoch 8"]
    assert len({line.runs for line in lines} - {""}) == len(runs)


def test_the_overview_spells_out_every_claim_and_term_and_no_two_figures_share_a_title():
    runs = [trial(8, 8, 0.7, probed=geometry()), *montavon_study()]
    overview = render_report(runs, STUDIES).split("<section")[0]
    text = re.sub("<[^>]*>", "", overview)
    assert "O8 More depth does not make up for a low degree." in text
    assert all(f"<dt>{term}</dt>" in overview for term in ("K", "k", "degree", "PMLP"))
    numbers = [re.findall(r"\w+'s Figure \d", chart.title) for chart in charts(runs).values()]
    assert {"Oyallon's Figure 5", "Montavon's Figure 5"} <= {n for found in numbers for n in found}


def test_filters_offer_what_varies_in_order_and_many_numbers_in_ranges():
    rates = np.geomspace(1e-4, 1, 20)
    runs = [
        Run(f"r{at}", params={"width": str([16, 4, 8][at % 3]), "rate": rate, "data": "same"})
        for at, rate in enumerate(rates)
    ]
    choices = filters([Table("", [run_row(run, {}) for run in runs])]).choices
    assert list(choices) == ["rate", "width"]
    assert [(text, own[0]) for text, own in choices["width"].items()] == [
        ("4", 1),
        ("8", 2),
        ("16", 0),
    ]
    assert list(choices["rate"].values()) == np.arange(20).reshape(5, 4).tolist()


def test_compare_shows_and_saves_its_heat_map(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 6))
    similarity = layerscope.compare({"<a>": rows, "b": rows[:, :1]}, {"c": 2 * rows})
    similarity.save(tmp_path)
    assert "<td>&lt;a&gt;</td><td>1.00</td>" in similarity._repr_html_()
    pixels = np.asarray(Image.open(tmp_path / "figures/cka-compare.png").convert("RGB"))
    # The first layer is at the bottom, in the colour of 1.
    is_yellow = (pixels[:, pixels.shape[1] // 2] == list(bytes.fromhex(HEAT[-1][1:]))).all(axis=1)
    assert (is_yellow[100], is_yellow[350]) == (False, True)
