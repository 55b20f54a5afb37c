"""Data sets that are joined and cut keep their classes' names and their files."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import layerscope
from layerscope.capture.feeds import Feed, feed
from layerscope.options import Options


def image_folder(root, *classes):
    """Each class has a colour of its own."""
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(6):
            image = Image.new("RGB", (8, 8), name)
            image.putpixel((0, 0), (number, 20 * number, 0))
            image.save(root / name / f"{number}.png")
    return ImageFolder(root, ToTensor())


def probe(train, test, **options):
    model = nn.Sequential(nn.Conv2d(3, 4, 1))
    return layerscope.probe(model, train, test, probes=["knn"], verbose=False, **options)


@pytest.fixture
def parts(tmp_path):
    first = image_folder(tmp_path / "first", "green", "red")
    return first, image_folder(tmp_path / "second", "blue", "green")


@pytest.mark.parametrize("max_rows", [None, 9])
def test_classes_are_matched_by_name(parts, max_rows, tmp_path):
    nested = ConcatDataset([Subset(parts[0], range(11, 0, -1)), ConcatDataset([parts[1]])])
    train = DataLoader(Subset(nested, [-1, *range(20)]), 4, shuffle=True)
    test = image_folder(tmp_path / "test", "blue", "green", "red")
    profile = probe(train, test, max_rows=max_rows)
    assert profile.table.query("metric == 'nn_accuracy'")["value"].tolist() == [1]
    samples = profile.samples
    assert [Path(path).parent.name for path in samples["source"]] == samples["label"].tolist()


def test_a_sample_is_stratified_by_name_before_the_model_runs(parts):
    data = feed(ConcatDataset(parts), Options(max_rows=8))
    folders = [Path(path).parent.name for path in data.origin("train", 0).files[data.rows]]
    assert sorted(folders) == ["blue"] * 2 + ["green"] * 4 + ["red"] * 2


def test_a_part_without_names_needs_the_others_to_agree(parts):
    unnamed = TensorDataset(torch.zeros(2, 3, 8, 8), torch.tensor([0, 1]))
    assert (
        Feed.class_names(feed(parts[0] + unnamed, Options()), np.array([*parts[0].targets, 0, 1]))
        is None
    )
    with pytest.raises(layerscope.LayerscopeError, match="number their classes differently"):
        feed(ConcatDataset([*parts, unnamed]), Options(max_rows=8))


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_a_class_name_that_is_not_utf_8_is_escaped_and_its_files_open(parts):
    root = Path(parts[0].root)
    (root / "red").rename(root / os.fsdecode("rosé".encode("latin-1")))
    folder = ImageFolder(root, ToTensor())
    data = feed(folder, Options())
    assert set(Feed.class_names(data, np.array(folder.targets))) == {"green", r"ros\udce9"}
    assert all(Path(path).is_file() for path in data.origin("train", 0).files)
