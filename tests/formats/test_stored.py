"""What a release stored still opens. Never rewrite a sample: a new format gets a new folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import layerscope
from layerscope.datasets.image_set import ImageSet
from layerscope.files import FORMAT_VERSION, read_json
from layerscope.pipeline.outcomes import read_outcome
from layerscope.project.prepared import read_prepared
from layerscope.project.store import Store
from layerscope.project.trials import read_index, read_trials
from layerscope.results import ProbeResults

TRIAL = "sample/K2-k1-seed0"


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1))
def in_sample(request, tmp_path, monkeypatch):
    sample = Path(__file__).with_name(f"v{request.param}")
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
    stored = ProbeResults.load(Store.of("probes").find(fingerprint))
    again = layerscope.probe_arrays(*layerscope.load_features(TRIAL), probes=["knn", "collapse"])
    assert (stored.layers, len(stored.samples)) == (again.results.layers, 57)
    for metric in ("nn_accuracy", "nc1"):
        assert list(stored.curve(metric)) == pytest.approx(list(again.curve(metric)))


def test_a_later_format_is_refused():
    Path("later.json").write_text(f'{{"format": {FORMAT_VERSION + 1}}}')
    with pytest.raises(layerscope.LayerscopeError, match="Upgrade layerscope"):
        read_json(Path("later.json"))
