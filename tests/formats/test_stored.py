"""What a release stored still opens. Never rewrite a sample: a new format gets a new folder."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import layerscope
from layerscope.datasets.image_set import ImageSet
from layerscope.files import NEWEST_FORMAT, read_json
from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.store import Store
from layerscope.pipeline.trials import read_index, read_trials
from layerscope.profile import Profile

TRIAL = "sample/K2-k1-seed0"


@pytest.fixture(autouse=True)
def in_sample(tmp_path, monkeypatch):
    sample = Path(__file__).with_name("v1")
    monkeypatch.chdir(shutil.copytree(sample, tmp_path / "project"))


def test_the_weights_and_the_data_give_the_stored_features_and_score():
    images = ImageSet.load(read_prepared()["stripes"].path)
    network, (trial,) = layerscope.load_network(TRIAL), read_trials("sweep")
    inputs = torch.tensor(images.test_images) / 255
    with torch.no_grad():
        last, answers = network[:-1](inputs).numpy(), network(inputs).argmax(1).numpy()
    assert layerscope.load_features(TRIAL).test["layer07"] == pytest.approx(last, abs=1e-5)
    assert read_outcome(trial)["scores"]["test_accuracy"] == np.mean(answers == images.test_labels)
    assert images.content_hash() == trial.params["data_hash"]


def test_the_features_give_the_stored_probe_results():
    (fingerprint,) = read_index("probes")["of_trial"].values()
    stored = Profile.load(Store.of("probes").find(fingerprint))
    again = layerscope.probe_arrays(*layerscope.load_features(TRIAL), probes=["knn", "collapse"])
    assert (stored.layers, len(stored.samples)) == (again.layers, 57)
    for metric in ("nn_accuracy", "nc1"):
        assert list(stored.curve(metric)) == pytest.approx(list(again.curve(metric)))


@pytest.mark.parametrize("version", range(1, NEWEST_FORMAT + 1))
def test_a_saved_profile_opens_whole(version):
    folder = Path(__file__).with_name(f"v{version}-profile")
    profile, table = Profile.load(folder), pd.read_csv(folder / "metrics.csv")
    assert list(profile.table["value"][: len(table)]) == pytest.approx(
        list(table["value"]), nan_ok=True
    )
    assert (len(profile.samples), len(profile.baseline)) == (40, len(profile.table))
    assert list(profile.curve("boundary_share")) == list(
        profile.curve("local_support_vectors", 1) / 30
    )
    assert "1-NN (untrained) boundary" in " ".join(str(profile).split())


def test_a_later_format_is_refused():
    Path("later.json").write_text(f'{{"format": {NEWEST_FORMAT + 1}}}')
    with pytest.raises(layerscope.LayerscopeError, match="Upgrade layerscope"):
        read_json(Path("later.json"))
