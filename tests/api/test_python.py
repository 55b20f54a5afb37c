"""The public functions, called as a user would."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import layerscope
from layerscope import LayerscopeError
from layerscope.capture.feeds import Columns
from tests.datasets.test_sources import class_folders

Y = torch.arange(150) % 3
X = torch.randn(150, 6, generator=torch.Generator().manual_seed(0)) + 3 * torch.eye(3, 6)[Y]
TRAIN, TEST = TensorDataset(X[:90], Y[:90]), TensorDataset(X[90:], Y[90:])


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 8), nn.Tanh())


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


DATA = {
    "dataset": lambda: TensorDataset(X, Y),
    "shuffled": lambda: DataLoader(TensorDataset(X, Y), 32, shuffle=True, drop_last=True),
    "stream": Stream,
    "stream loader": lambda: DataLoader(Stream(), 32),
    "tensors": lambda: (X, Y),
    "arrays": lambda: (X.double().numpy(), Y.tolist()),
    "pandas": lambda: (pd.DataFrame(X.numpy()), pd.Series(Y, index=range(150, 0, -1))),
    "one batch": lambda: [X, Y],
    "nested": lambda: ((X,), Y),
    "lists": lambda: (X.tolist(), Y.tolist()),
    "columns": lambda: {"input": X, "labels": Y},
    "samples": lambda: [{"x": x.tolist(), "label": int(y)} for x, y in zip(X, Y, strict=True)],
    "batches": lambda: list(zip(X.split(32), Y.split(32), strict=True)),
    "generator": lambda: zip(X.split(32), Y.split(32), strict=True),
}


@pytest.mark.parametrize("kind", DATA)
def test_every_row_comes_once_in_order_with_its_label(kind, model, capsys):
    features, labels = layerscope.extract(model, DATA[kind]())
    np.testing.assert_allclose(features["3"], model(X).detach(), atol=1e-5)
    np.testing.assert_array_equal(labels, Y)
    assert "3  (B, D=8) -> 8" in capsys.readouterr().err


def test_rows_and_labels_stay_aligned_in_a_shuffled_stream(model):
    loader = DataLoader(TensorDataset(X, torch.arange(150)), 32, shuffle=True)
    features, rows = layerscope.extract(model, iter(loader))
    assert rows.tolist() != sorted(rows)
    np.testing.assert_allclose(features["3"], model(X[rows]).detach(), atol=1e-5)


def test_probe_is_extract_and_then_probe_arrays(model, tmp_path):
    profile = layerscope.probe(model, TRAIN, TEST)
    parts = (*layerscope.extract(model, TRAIN), *layerscope.extract(model, TEST))
    pd.testing.assert_frame_equal(profile.table, layerscope.probe_arrays(*parts).table)
    text = str(profile)
    assert f"{profile.curve('linear_accuracy')['3']:.1%}" in text
    assert "The best layer" in text
    assert profile.findings[0] in profile._repr_html_()
    profile.save(str(tmp_path))
    assert len(pd.read_csv(tmp_path / "metrics.csv")) == len(profile.table)
    assert len(pd.read_csv(tmp_path / "samples.csv")) == 150
    assert "The best layer" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_findings_name_a_broken_layer(model):
    class Broken(nn.Module):
        def forward(self, x):
            return torch.sin(1000 * x)

    model.add_module("faulty", Broken())
    model.add_module("head", nn.Linear(8, 8))
    drops = [text for text in layerscope.probe(model, TRAIN, TEST).findings if "drops" in text]
    assert "drops at faulty" in drops[0]


def test_the_baseline_is_the_model_untrained(model, tmp_path):
    nn.init.zeros_(model[0].weight)
    profile = layerscope.probe(model, TRAIN, TEST, probes=["knn"], baseline=True)
    assert (profile.curve("nn_accuracy") < 0.4).all()
    assert (profile.untrained.curve("nn_accuracy") > 0.7).all()
    assert not model[0].weight.any()
    assert "(untrained)" in str(profile)
    profile.save(tmp_path)
    assert len(pd.read_csv(tmp_path / "baseline.csv")) == len(profile.table)


@pytest.mark.parametrize("labels", [Y * 10 + 7, np.array(["=a", "b", "é"])[Y]])
@pytest.mark.parametrize("lists_labels", [True, False])
def test_samples_have_the_users_indices_and_labels(labels, lists_labels, model):
    data = Columns((X, labels))
    data = data if lists_labels else [data[row] for row in range(150)]
    train, test = (
        DataLoader(data, 16, sampler=SubsetRandomSampler(range(start, 150, 2))) for start in (0, 1)
    )
    profile = layerscope.probe(model, train, test, probes=["knn"], max_rows=30)
    samples, names = profile.samples, np.asarray(labels).astype(str)
    assert len(samples) == 60
    assert "sample of 30" in " ".join(profile.notes)
    assert ((samples["index"] % 2 == 1) == (samples["split"] == "test")).all()
    assert samples["label"].tolist() == names[samples["index"]].tolist()
    tested = samples[samples["split"] == "test"]
    assert (
        tested["neighbour_label"].tolist() == names[tested["neighbour_index"].astype(int)].tolist()
    )
    assert (tested["neighbour_index"] % 2 == 0).all()


def test_image_folders_give_class_names_paths_and_thumbnails(tmp_path):
    train = ImageFolder(class_folders(tmp_path / "train", {"a": 3, "b": 1, "c": 4}), ToTensor())
    test = ImageFolder(class_folders(tmp_path / "test", {"a": 2, "c": 2}), ToTensor())
    profile = layerscope.probe(nn.Sequential(nn.Conv2d(3, 2, 1)), train, test)
    for sample in profile.samples.itertuples():
        assert sample.source.startswith(str(tmp_path / sample.split / sample.label))
        assert sample.neighbour_source == train.samples[sample.neighbour_index][0]
    assert np.asarray(Image.open(io.BytesIO(profile.thumbnails["train/3"]))).max() == 3


def test_a_training_loop_keeps_its_random_numbers(model):
    before = torch.get_rng_state()
    loader = DataLoader(TRAIN, 32, shuffle=True)
    layerscope.probe(model, loader, TEST, probes=["knn"], baseline=True)
    assert torch.get_rng_state().equal(before)


def test_an_undefined_metric_is_explained_and_the_others_survive():
    layers = {"fine": X.numpy(), "dead": np.zeros((150, 2))}
    profile = layerscope.probe_arrays(layers, Y, layers, Y)
    assert profile.curve("twonn_dimension").isna().tolist() == [False, True]
    assert profile.curve("nn_accuracy").notna().all()
    reason = profile.undefined["dead"]["twonn_dimension"]
    assert f"twonn_dimension is undefined at dead: {reason}" in " ".join(str(profile).split())


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        ((X, Y[:-1]), {}, r"differ in length: \[150, 149\]"),
        ((X, Y * 0), {}, "single class"),
        ((X * torch.nan, Y), {}, "'1'.* NaN"),
        (X, {}, "no labels"),
        ("images/", {}, "ImageFolder"),
        ([(torch.ones(size), size) for size in (5, 6)], {}, "do not stack"),
        (iter([(X, Y)]), {"baseline": True}, "generator"),
        (TRAIN, {"probes": ["kn"]}, "Did you mean 'knn'"),
        (TRAIN, {"layer": ["1"]}, "Did you mean 'layers'"),
    ],
)
def test_bad_input(train, options, message, model):
    with pytest.raises(LayerscopeError, match=message):
        layerscope.probe(model, train, TEST, **options)


def test_compare_models_of_different_depth(model):
    deep, shallow = layerscope.extract(model, TRAIN), layerscope.extract(model[:2], TRAIN)
    table = layerscope.compare(deep, shallow)
    assert (list(table.index), list(table.columns)) == (["1", "3"], ["1"])
    assert table.loc["3", "1"] < table.loc["1", "1"] == pytest.approx(1)
    pd.testing.assert_frame_equal(layerscope.compare(deep[0], shallow[0]), table)
    with pytest.raises(LayerscopeError, match="labels differ"):
        layerscope.compare(deep, (shallow[0], shallow[1][::-1]))


def test_arrays_need_neither_torch_nor_mlflow(tmp_path):
    script = """
import sys, numpy, layerscope
layers, labels = {"a": numpy.random.default_rng(0).random((20, 3))}, [0, 1] * 10
profile = layerscope.probe_arrays(layers, labels, layers, labels, probes=["linear"])
str(profile), profile.save("out"), layerscope.compare(layers, layers)
assert not {"torch", "mlflow"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
