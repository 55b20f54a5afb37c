from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from layerscope.datasets.official import load_built_in
from layerscope.studies.montavon.alternate import TRANSFORMS, transformed
from layerscope.studies.montavon.network import montavon_network, weighted_layers
from layerscope.studies.montavon.partition import partition
from layerscope.studies.montavon.rbm import RBM, copy_into_tanh_layers
from layerscope.studies.montavon.recipe import receptive_fields, train_montavon
from layerscope.studies.montavon.study import MontavonSettings
from layerscope.training.outcome import Workplace

DIGIT = [1, 28, 28]


def train(work, network, training, rates=(0.03,), epochs=1, pretraining=1, decays=(5e-4,)):
    settings = MontavonSettings(
        network=network,
        training=training,
        epochs=epochs,
        batch_size=32,
        learning_rates=list(rates),
        weight_decays=list(decays),
        pretraining_epochs=pretraining,
    )
    digits = load_built_in("mnist5k", None, work)
    return train_montavon(settings, digits, Workplace(torch.device("cpu"), work))


@pytest.mark.parametrize(
    ("kind", "widths"), [("mlp", [784, 784, 784]), ("cnn", [36 * 14 * 14, 36 * 5 * 5, 400])]
)
def test_shapes_and_initial_weights(kind, widths):
    torch.manual_seed(0)
    network, x = montavon_network(kind, DIGIT, 10), torch.rand(2, *DIGIT)
    assert [network[: n + 2](x)[0].numel() for n in range(3)] == widths
    assert network(x).sum(1).tolist() == pytest.approx([1, 1])
    for layer in weighted_layers(network):
        assert layer.weight.var().item() * layer.weight[0].numel() == pytest.approx(1, rel=0.15)


def test_the_tanh_network_equals_the_belief_networks_mean_field_pass():
    torch.manual_seed(0)
    rbms = [RBM(0.1 * torch.randn(784, 784), torch.randn(784), torch.randn(784)) for _ in range(3)]
    network, x = montavon_network("pmlp", DIGIT, 10), torch.rand(5, *DIGIT)
    copy_into_tanh_layers(rbms, weighted_layers(network)[:3])
    hidden = x.flatten(1).double().numpy()
    for number, rbm in enumerate(rbms):
        hidden = 1 / (1 + np.exp(-hidden @ rbm.weight.numpy().T - rbm.hidden_bias.numpy()))
        assert network[: number + 2](x).detach().numpy() == pytest.approx(2 * hidden - 1, abs=1e-4)


def test_the_eleven_transforms_are_the_squares_symmetries_with_four_twice():
    image = torch.arange(9.0).view(1, 1, 3, 3)
    results = transformed(image.expand(11, -1, -1, -1), torch.arange(len(TRANSFORMS)))
    counts = Counter(tuple(result.flatten().tolist()) for result in results)
    square = image[0, 0].numpy()
    symmetries = {tuple(np.rot90(s, n).ravel()) for s in (square, square.T) for n in range(4)}
    assert counts.keys() == symmetries - {tuple(square.ravel())}
    assert sorted(counts.values()) == [1, 1, 1, 2, 2, 2, 2]


def test_the_partition_has_the_papers_sizes():
    parts = partition(np.arange(60_000) % 10, seed=0)
    assert list(map(len, parts)) == [45_000, 5_000, 2_500, 7_500]
    assert len(np.unique(np.concatenate(parts))) == 60_000


def test_the_alternate_task_is_learned_beyond_a_constant_answer(tmp_path):
    outcome = train(tmp_path, "cnn", "alternate", epochs=2)
    assert outcome.network.head.out_features == 2
    # The test set is half originals, so a constant answer scores 0.5.
    assert outcome.scores["test_rows"] == 2000
    assert outcome.scores["test_accuracy"] > 0.8


def test_the_selection_split_chooses_the_rate_and_a_diverged_one_is_passed_over(tmp_path):
    outcome = train(tmp_path, "mlp", "target", rates=(1e-6, 1e38, 0.03))
    assert outcome.scores["chosen_rate"] == 0.03
    assert outcome.scores["test_accuracy"] > 0.8
    assert outcome.curves["validation_accuracy"] == outcome.curves["rate_3/validation_accuracy"]


def test_the_selection_split_chooses_the_weight_decay(tmp_path):
    scores = train(tmp_path, "mlp", "target", decays=(5, 0)).scores
    assert (scores["chosen_rate"], scores["chosen_weight_decay"]) == (0.03, 0)


def test_pretraining_lowers_each_reconstruction_error(tmp_path):
    curves = train(tmp_path, "pmlp", "none", pretraining=3).curves
    assert len(curves) == 3
    assert all(curve[-1] < 0.8 * curve[0] for curve in curves.values())


@pytest.mark.parametrize(("kind", "side"), [("mlp", 28), ("cnn", 5)])
def test_receptive_fields_are_principal_components(kind, side):
    torch.manual_seed(0)
    network = montavon_network(kind, DIGIT, 10)
    fields = receptive_fields(network, DIGIT)
    weights = weighted_layers(network)[0].weight.detach().flatten(1).double().numpy()
    expected = PCA(len(fields), svd_solver="full").fit(weights).components_
    assert fields.shape[1:] == (side, side)
    assert abs((fields.reshape(len(fields), -1) * expected).sum(1)) == pytest.approx(1, abs=1e-4)
