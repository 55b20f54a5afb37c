"""Saving, loading and comparing profiles, and the one list of options."""

import dataclasses
import inspect

import numpy as np
import pandas as pd
import pytest
import torch
import typer
from typer.testing import CliRunner

import layerscope
from layerscope import LayerscopeError
from layerscope.cli import app
from layerscope.options import Options
from layerscope.pipeline.data_entry import DataEntry
from layerscope.pipeline.schema import Model
from layerscope.probes import Metric, Probe, Svm, Value

Y = torch.arange(60) % 2
X = torch.rand(60, 1, 8, 8, generator=torch.Generator().manual_seed(0)) + 0.1 * Y.view(-1, 1, 1, 1)


def profile_of(**options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 3), torch.nn.ReLU(), torch.nn.Conv2d(3, 2, 3))
    return layerscope.probe(model, (X[:40], Y[:40]), (X[40:], Y[40:]), verbose=False, **options)


def test_a_loaded_profile_is_the_saved_one(tmp_path):
    profile = profile_of(baseline=True, name="mine")
    profile.save(tmp_path / "a")
    loaded = layerscope.Profile.load(tmp_path / "a")
    assert (str(loaded), loaded.thumbnails) == (str(profile), profile.thumbnails)
    assert profile.thumbnails
    loaded.save(tmp_path / "b")
    for file in (tmp_path / "a").rglob("*.*"):
        assert file.read_bytes() == (tmp_path / "b" / file.relative_to(tmp_path / "a")).read_bytes()

    profile_of(probes=["knn"]).save(tmp_path / "a")
    assert not list((tmp_path / "a").rglob("*.png"))


@pytest.mark.parametrize(
    ("name", "content"), [("profile.json", "{}"), ("metrics.csv", "epoch\n1\n")]
)
def test_what_is_no_profile_is_refused(name, content, tmp_path):
    profile_of(probes=["knn"]).save(tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(LayerscopeError, match=r"holds no profile|cannot be read"):
        layerscope.Profile.load(tmp_path)


def test_profiles_and_their_folders_give_one_report(tmp_path):
    profiles = [profile_of(probes=["knn"], pool=pool, name=pool) for pool in ("mean", "flatten")]
    layerscope.report(profiles, tmp_path / "python")
    for profile in profiles:
        profile.save(tmp_path / profile.name)
    folders = [str(tmp_path / name) for name in ("mean", "flatten")]
    CliRunner().invoke(
        app, ["report", *folders, "--out", tmp_path / "command"], catch_exceptions=False
    )
    python, command = (
        (tmp_path / name / "report.html").read_text() for name in ("python", "command")
    )
    assert python == command
    runs = pd.read_csv(tmp_path / "command/runs.csv")
    assert list(runs["last_nn_accuracy"]) == [p.curve("nn_accuracy").iloc[-1] for p in profiles]


def test_every_interface_offers_and_explains_every_option_that_it_can():
    every = {option.name for option in dataclasses.fields(Options)}
    written = every - {"forward", "preprocess", "groups", "mask", "verbose"}
    assert every <= inspect.signature(layerscope.probe).parameters.keys()
    assert [name for name in every if f"    {name}: " not in layerscope.probe.__doc__] == []
    assert written <= {item.name for item in typer.main.get_command(app).commands["probe"].params}
    assert written - {"name"} <= {*Model.model_fields, *DataEntry.model_fields}


class Largest(Probe):
    def measure(self, layer):
        yield Value("largest", float(layer.test.max()))


def test_instances_carry_their_options_and_a_bare_probe_is_shown():
    by_name, by_instance = (
        profile_of(probes="svm", svm_c=0.01),
        profile_of(probes=[Svm(c=0.01), Largest()]),
    )
    assert list(by_name.curve("svm_support_vectors")) == list(
        by_instance.curve("svm_support_vectors")
    )
    assert list(by_name.curve("svm_support_vectors")) != list(
        profile_of(probes=Svm(c=100)).curve("svm_support_vectors")
    )
    assert f"{by_instance.curve('largest').iloc[0]:.3g}" in str(by_instance)
    assert "<h4>Largest</h4>" in by_instance._repr_html_()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: profile_of(probes=["svm", Svm(c=2)]), "Two probes give the metric svm_accuracy"),
        (lambda: profile_of(probes=[np.mean]), "not a subclass or instance"),
        (lambda: profile_of(probes=["json:Missing"]), "json has no class 'Missing'"),
        (lambda: Metric("../up"), "letters, digits"),
        (lambda: Metric("count", format="d"), "not one for floats"),
    ],
)
def test_a_bad_probe_is_refused(make, message):
    with pytest.raises(LayerscopeError, match=message):
        make()
