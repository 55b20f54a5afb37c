"""What `save` and `report` replace, and what their files say of the user."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layerscope
from layerscope import LayerscopeError
from layerscope.datasets.origins import Origin, trace_samples
from layerscope.outputs import PROFILE_FILES, REPORT_FILES
from layerscope.privacy import without_folders
from layerscope.profile import Profile
from layerscope.reports.page import write_report
from layerscope.runs import Run

LABELS = np.arange(30) % 2
ROWS = np.random.default_rng(0).normal(size=(30, 3))


def profile_of(labels=LABELS, layer="a"):
    layers = {layer: ROWS, "b": -ROWS[::-1]}
    return layerscope.probe_arrays(
        layers, labels, {k: v + 1 for k, v in layers.items()}, labels, probes=["boundary", "knn"]
    )


@pytest.mark.parametrize("name", sorted({*PROFILE_FILES, *REPORT_FILES} - {"baseline.csv"}))
def test_a_foreign_file_is_refused_and_nothing_is_written(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"epoch": 1}')
    profile = profile_of()
    write = (
        profile.save if name in PROFILE_FILES else lambda out: write_report([Run.of(profile)], out)
    )
    with pytest.raises(LayerscopeError, match="not written by layerscope"):
        write(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ['{"epoch": 1}']


def test_all_of_an_earlier_profile_is_replaced(tmp_path):
    earlier, later = profile_of(), profile_of(layer="later")
    earlier.untrained = profile_of()
    earlier.save(tmp_path)
    later.save(tmp_path)
    assert not (tmp_path / "baseline.csv").exists()
    assert "later" in set(pd.read_csv(tmp_path / "metrics.csv")["layer"])
    (tmp_path / "baseline.csv").write_text("mine")
    later.save(tmp_path)
    assert (tmp_path / "baseline.csv").read_text() == "mine"


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.text("a\r\n\",'=é ", min_size=1, max_size=4), min_size=2, max_size=2, unique=True)
)
def test_any_label_comes_back_from_the_files(tmp_path_factory, names):
    folder, profile = tmp_path_factory.mktemp("saved"), profile_of(np.array(names)[LABELS])
    profile.save(folder)
    assert list(Profile.load(folder).samples["label"]) == list(profile.samples["label"])


def test_a_page_names_files_without_their_place(tmp_path):
    profile = profile_of()
    files = np.array(["/home/someone/scans/cat/caf\udce9.png"] * 30, object)
    trace_samples(profile.samples, "train", Origin(np.arange(30), files))
    profile.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert ("someone" in page, r"cat/caf\udce9.png" in page) == (False, True)
    assert "someone" in (tmp_path / "samples.csv").read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/a b/nets.py:build", "nets.py:build"),
        (r"C:\Users\a\nets.py:build", "nets.py:build"),
        ("No such file: '/srv/a/best.pt' or \"/srv/b.pt\"", "No such file: 'best.pt' or \"b.pt\""),
        ("timm:hf-hub:timm/resnet18 at https://host/a/b, k/K", None),
        ("not found:/home/a/x.pt, `/home/a/y`", "not found:x.pt, `y`"),
        ("<file:///home/a/x.pt>", "<x.pt>"),
        ("shape 3 / 4 is not H/W", None),
    ],
)
def test_messages_lose_their_folders(text, expected):
    assert without_folders(text) == (expected or text)
