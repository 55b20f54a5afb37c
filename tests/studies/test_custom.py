"""Training the user's own network, without the pipeline."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from layerscope import LayerscopeError
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.sources import Source
from layerscope.studies.custom.arguments import Functions
from layerscope.studies.custom.network import read_model
from layerscope.studies.custom.recipe import Training
from layerscope.studies.custom.study import CustomSettings
from layerscope.training import loop
from layerscope.training.outcome import Workplace
from layerscope.training.weights import write_network
from tests.projects import stripes

CPU = torch.device("cpu")
IMAGES = ImageSet("stripes", list("abc"), *stripes(200), *stripes(90, seed=1), flips=True)
SOURCE = Source.of(IMAGES)


def cell(model="small", train=None, **keys):
    usual = {"epochs": 4, "batch_size": 16, "learning_rate": 0.03, "validation": 0.2}
    loops = {"train": f"tests.networks:{train}"} if train else {}
    return CustomSettings(model=f"tests.networks:{model}", **usual | loops | keys).on(IMAGES)


def train(settings, work, source=SOURCE, **place):
    return Training(settings, source, CPU).run(Workplace(CPU, work, **place))


def weights(outcome):
    return {name: value.tolist() for name, value in outcome.network.state_dict().items()}


def test_the_recipe_is_adamw_with_warm_up_cosine_decay_and_clipping(tmp_path):
    training = Training(cell(weight_decay=0.5, mixed_precision=False), SOURCE, CPU)
    plain = deepcopy(training.network).train()
    outcome = training.run(Workplace(CPU, tmp_path))

    groups = [
        {"params": [plain[0].weight, plain[6].weight], "weight_decay": 0.5},
        {"params": [plain[0].bias, *plain[1].parameters(), plain[6].bias], "weight_decay": 0},
    ]
    optimiser, schedulers = torch.optim.AdamW(groups, 0.03), torch.optim.lr_scheduler
    phases = (
        schedulers.LinearLR(optimiser, 1 / 4, 1, 3),
        schedulers.CosineAnnealingLR(optimiser, 36),
    )
    schedule = schedulers.SequentialLR(optimiser, list(phases), [4])
    for epoch in range(4):
        loop.seed_torch(0, epoch + 1)
        for inputs, labels in training.train:
            optimiser.zero_grad()
            nn.functional.cross_entropy(plain(inputs), labels).backward()
            nn.utils.clip_grad_norm_(plain.parameters(), 1)
            optimiser.step()
            schedule.step()
    for layer in (0, 1, 6):
        expected = plain[layer].weight
        torch.testing.assert_close(outcome.network[layer].weight, expected, atol=2e-3, rtol=0)

    with torch.no_grad():
        logits = outcome.network.eval()(torch.tensor(IMAGES.test_images) / 255)
    labels = torch.tensor(IMAGES.test_labels)
    assert outcome.scores["test_accuracy"] == (logits.argmax(1) == labels).sum().item() / 90 > 0.6
    expected = nn.functional.cross_entropy(logits, labels).item()
    assert outcome.scores["test_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("settings", [cell(augment=True), cell("Awkward", learning_rate=0.01)])
def test_a_resumed_run_ends_where_an_unbroken_one_does_and_loads_again(
    settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", np.inf)
    unbroken, shares = train(settings, tmp_path / "unbroken"), []
    assert unbroken.curves["train_loss"][-1] < unbroken.curves["train_loss"][0]

    def interrupt(share, _):
        if share > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path, on_progress=interrupt)
    resumed = train(settings, tmp_path, on_progress=lambda share, _: shares.append(share))
    assert (len(shares), resumed.curves) == (20, unbroken.curves)
    assert weights(resumed) == weights(unbroken)
    write_network(tmp_path / "net.safetensors", resumed.network, resumed.blueprint)
    assert weights(read_model(tmp_path / "net.safetensors")) == weights(unbroken)


def test_neither_the_test_rows_nor_the_validation_rows_are_trained_on(tmp_path):
    training = Training(cell(), SOURCE, CPU)
    pixels = IMAGES.train_images.copy()
    pixels[training.validation.rows] = 0
    other = Source.of(replace(IMAGES, train_images=pixels, test_images=255 - IMAGES.test_images))
    assert len(training.validation.rows) == 40
    assert weights(train(cell(), tmp_path / "a")) == weights(train(cell(), tmp_path / "b", other))


def test_an_own_loop_is_scored_between_its_epochs_and_does_not_notice(tmp_path):
    outcome = train(cell(train="sgd", momentum=0.5), tmp_path)
    unwatched = train(cell(train="sgd", momentum=0.5, objective="loss"), tmp_path)
    assert weights(outcome) == weights(unwatched) != weights(train(cell(train="sgd"), tmp_path))
    assert outcome.curves["is_training"] == [1] * 4
    assert outcome.curves["own_validation_accuracy"] == [100] * 4
    assert 0.4 < outcome.scores["validation_accuracy"] <= 1
    assert unwatched.scores["loss"] == outcome.curves["loss"][-1]
    assert not [name for name in unwatched.scores if name.startswith(("test", "validation"))]


@pytest.mark.parametrize(("rival", "status"), [(0.5, "pruned"), (2.0, "complete")])
def test_an_error_is_pruned_where_it_is_higher_than_its_rivals(rival, status, tmp_path):
    outcome = train(cell(train="endless", objective="error"), tmp_path, rivals=[[-rival] * 4] * 3)
    assert (outcome.status, len(outcome.curves["error"])) == (status, 2 if rival < 1 else 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hiden": 4}, "'hiden' is neither a key of a sweep nor an argument.*'hidden'"),
        ({"model": "needy", "width": 2, "epoch": 3}, "Did you mean 'epochs'"),
        ({"model": "needy"}, "needs `width`"),
        ({"classes": 5}, r"gives shape \(16, 5\), and the labels need \(16, 3\)"),
        ({"train": "sgd", "epochs": 1, "momentun": 0}, "Did you mean 'momentum'"),
        ({"train": "endless", "objective": "eror"}, "yields no 'eror'. Did you mean 'error'"),
        ({"train": "endless", "values": [0.3]}, "numbers by name"),
        ({"train": "endless", "values": [{"top@5": 1}]}, "MLflow takes only"),
        ({"train": "endless", "values": [{"a": [1, 2]}]}, "not one number"),
        ({"train": "endless", "values": [{"a": 1}, {"a": 1, "b": 1}]}, "'b' in every epoch"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(keys, message, tmp_path):
    with pytest.raises(LayerscopeError, match=message):
        train(cell(**keys), tmp_path)


def test_a_loop_that_yields_nan_has_diverged(tmp_path):
    outcome = train(cell(train="endless", values=[{"a": 1}, {"a": float("nan")}]), tmp_path)
    assert (outcome.status, outcome.curves["a"]) == ("failed", [1])
    assert "diverged in epoch 2" in outcome.reason


def test_a_default_is_the_same_whether_it_is_written_or_not():
    expected = {"hidden": 8, "dropout": 0.0, "momentum": 0.9}
    for keys in ({}, {"hidden": 8}):
        arguments = Functions(cell(train="sgd", dropout=0, **keys)).arguments()
        assert repr(arguments) == repr(expected)
