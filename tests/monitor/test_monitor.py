import random
import sys
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    TensorDataset,
)

import layerscope
from layerscope import LayerscopeError, Monitor

LABELS = torch.arange(120) % 3
INPUTS = torch.randn(120, 6, generator=torch.Generator().manual_seed(0)) + LABELS[:, None]
DATA = TensorDataset(INPUTS, LABELS)
QUICK = {"probes": ["knn", "dimension"], "layers": ["2", "4"]}


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3)
    )


class Augmented(Dataset):
    """It lists no labels, and draws from every global generator."""

    def __init__(self):
        self.read = set()

    def __len__(self):
        return len(DATA)

    def __getitem__(self, row):
        self.read.add(row)
        noise = random.random() + np.random.rand() + torch.rand(6)  # noqa: NPY002
        return INPUTS[row] + noise, LABELS[row]


class Endless(IterableDataset):
    def __iter__(self):
        return (DATA[random.randrange(len(DATA))] for _ in count())


def own_generator():
    return torch.Generator().manual_seed(1)


LOADERS = {
    "shuffled": lambda: DataLoader(Augmented(), 16, shuffle=True),
    "own generator": lambda: DataLoader(DATA, 16, shuffle=True, generator=own_generator()),
    "with replacement": lambda: DataLoader(
        DATA, 16, sampler=RandomSampler(DATA, True, 80, own_generator())
    ),
    "batch sampler": lambda: DataLoader(
        DATA, batch_sampler=BatchSampler(RandomSampler(DATA, generator=own_generator()), 16, True)
    ),
    "one rank of two": lambda: DataLoader(DATA, 16, sampler=DistributedSampler(DATA, 2, 0)),
}


def trained(loader, watched):
    model = network()
    random.seed(0), np.random.seed(0)  # noqa: NPY002
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    monitor = Monitor(loader, probes=["linear"]) if watched else None
    for step, (inputs, labels) in enumerate(batch for _ in range(2) for batch in loader):
        nn.functional.cross_entropy(model(inputs), labels).backward()
        # Between the gradients and their use, and in the middle of an epoch.
        if monitor and step in (0, 2):
            monitor(model, step)
        optimiser.step()
        optimiser.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
def test_a_watched_training_ends_at_the_same_weights(loader):
    torch.testing.assert_close(trained(loader(), True), trained(loader(), False), rtol=0, atol=0)


@pytest.mark.parametrize(
    "make", [*LOADERS.values(), Endless, lambda: iter(DataLoader(DATA, 16, shuffle=True))]
)
def test_every_step_has_the_same_rows(make):
    data, model = make(), network()
    monitor = Monitor(data, max_rows=50, **QUICK)
    first = monitor(model, step=0)
    if isinstance(getattr(data, "sampler", None), DistributedSampler):
        data.sampler.set_epoch(1)
    torch.rand(3), random.random()
    second = monitor(model, step=1)
    pd.testing.assert_frame_equal(first.table, second.table)
    pd.testing.assert_frame_equal(first.samples, second.samples)


def test_the_table_is_each_steps_profile_and_needs_no_mlflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    model, test = network(), (INPUTS[90:], LABELS[90:])
    monitor = Monitor((INPUTS[:90], LABELS[:90]), test, **QUICK)
    assert monitor.table.empty
    for step in (5, 0, 5):
        nn.init.normal_(model[0].weight)
        monitor(model, step=step)
    expected = layerscope.probe(model, (INPUTS[:90], LABELS[:90]), test, maps=False, **QUICK).table
    assert monitor.table["step"].tolist() == [0] * len(expected) + [5] * len(expected)
    latest = monitor.table.query("step == 5").drop(columns="step").reset_index(drop=True)
    pd.testing.assert_frame_equal(latest, expected)


def test_only_the_sampled_rows_are_read_and_keep_their_index():
    train, test = Augmented(), Augmented()
    profile = Monitor(train, test, max_rows=30, **QUICK)(network(), 0)
    assert set(profile.samples.query("split == 'train'")["index"]) == train.read
    assert len(train.read) == profile.train_rows == 30


def test_texts_are_sampled_once_for_all_steps():
    texts = [f"{'abc'[label]}{row:03}" for row, label in enumerate(LABELS.tolist())]

    def preprocess(text):
        return torch.tensor([float(ord(letter)) for letter in f"{text}.."])

    monitor = Monitor((texts, LABELS), preprocess=preprocess, max_rows=40, **QUICK)
    first, second = (monitor(network(), step) for step in (0, 1))
    assert first.train_rows == 40
    pd.testing.assert_frame_equal(first.samples, second.samples)


def test_a_mistake_is_raised_at_once_and_a_divergence_ends_nothing(capsys):
    with pytest.raises(LayerscopeError, match="Did you mean 'linear'"):
        Monitor(DATA, probes=["linaer"])
    with pytest.raises(LayerscopeError, match="Did you mean 'layers'"):
        Monitor(DATA, layer=["2"])
    with pytest.raises(LayerscopeError, match="nowhere"):
        Monitor(DATA, layers=["nowhere"])(network(), 0)
    monitor, model = Monitor(DATA, **QUICK), network()
    monitor(model, 0)
    nn.init.constant_(model[4].weight, torch.nan)
    assert monitor(model, 1) is None
    assert "Step 1 has no profile" in capsys.readouterr().err
    assert set(monitor.table["step"]) == {0}
