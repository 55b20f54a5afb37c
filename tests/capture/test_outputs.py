"""What is captured equals what the layer computed, whatever the model and the batch look like."""

import numpy as np
import pytest
import torch
from torch import nn

from layerscope import LayerscopeError
from tests.capture.running import capture

LABELS = torch.arange(6)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def features(model, inputs, **options):
    return capture(model, [(inputs, LABELS)], device="cpu", **options).features


def assert_close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected.detach().float(), atol=tolerance)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.unused = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.shared(self.shared(x))


@pytest.mark.parametrize("pool", ["mean", "flatten", lambda output: output[:, :]])
def test_a_later_in_place_relu_changes_nothing(pool):
    model, x = nn.Sequential(nn.Linear(4, 5), nn.ReLU(inplace=True)), torch.randn(6, 4)
    captured = features(model, x, layers=["0"], pool=pool)["0"]
    assert captured.min() < 0
    assert_close(captured, model[0](x))


def test_a_module_called_twice_gives_two_layers():
    model, x = Twice(), torch.randn(6, 4)
    captured = features(model, x, layers=["shared"])
    assert list(captured) == ["shared#1", "shared#2"]
    assert_close(captured["shared#1"], model.shared(x))
    assert_close(captured["shared#2"], model(x))
    assert list(features(model, x, layers=["shared#2"])) == ["shared#2"]


def test_a_module_in_two_places_of_a_sequential_has_both_names():
    tanh = nn.Tanh()
    model, x = nn.Sequential(nn.Linear(4, 5), tanh, nn.Linear(5, 3), tanh), torch.randn(6, 4)
    captured = features(model, x, layers=["3"])
    assert list(captured) == ["3"]
    assert_close(captured["3"], model(x))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["unused"], "'unused' never ran"),
        (["shraed"], "no layer 'shraed'. Did you mean 'shared#"),
        (["blocks.*"], r"no layer 'blocks\.\*'"),
        ([], "empty"),
    ],
)
def test_a_layer_that_cannot_be_captured_is_named(layers, message):
    with pytest.raises(LayerscopeError, match=message):
        features(Twice(), torch.randn(6, 4), layers=layers)


def test_a_layer_that_skips_some_batches_is_named():
    class Gated(Twice):
        def forward(self, x):
            return self.shared(x) if x.min() > 0 else x

    batches = [(torch.ones(6, 4), LABELS), (-torch.ones(6, 4), LABELS)]
    with pytest.raises(LayerscopeError, match=r"'shared' ran 1 time.* 0 for another"):
        capture(Gated(), batches)


def test_layers_come_in_execution_order_and_a_glob_stays_on_its_level():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(4, 2)
            self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4)) for _ in range(2))

        def forward(self, x):
            return self.head(self.blocks[0](self.blocks[1](x)))

    model, x = Backwards(), torch.randn(6, 4)
    assert list(features(model, x, layers=["head", "blocks.*"])) == ["blocks.1", "blocks.0", "head"]
    assert list(features(model, x, layers="**.0.0")) == ["blocks.0.0"]
    with pytest.raises(LayerscopeError, match=r"try 'blocks\.\*'"):
        features(model, x, layers=["blocks"])


@pytest.mark.parametrize(
    ("wrap", "output"),
    [
        (lambda x: (x, -x), None),
        (lambda x: (-x, x), 1),
        (lambda x: {"only": x, "note": None}, None),
        (lambda x: {"aux": -x, "logits": x}, None),
        (lambda x: {"aux": -x, "hidden": x}, "hidden"),
    ],
)
def test_tuple_and_dict_outputs(wrap, output):
    x = torch.randn(6, 4)
    assert_close(features(nn.Sequential(Apply(wrap)), x, output=output)["0"], x)


def test_a_dict_with_no_main_part_names_the_option():
    model = nn.Sequential(Apply(lambda x: {"a": x, "b": -x}))
    with pytest.raises(LayerscopeError, match=r"'0' returns a dict.*output='a'"):
        features(model, torch.randn(6, 4))


@pytest.mark.parametrize("key", ["input", "image"])
def test_dict_batches(key):
    model, x = nn.Sequential(nn.Linear(4, 3)), torch.randn(6, 4)
    captured = capture(model, [{key: x, "id": LABELS + 9, "label": list("abcdef")}])
    assert_close(captured.features["0"], model(x))
    assert captured.labels.tolist() == list("abcdef")


def test_forward_can_call_parts_of_the_model():
    model, x = Twice(), torch.randn(6, 4)
    with pytest.raises(LayerscopeError, match="3 parts"):
        capture(model, [(x, x, LABELS)])
    captured = capture(model, [(x, x, LABELS)], forward=lambda m, xs: m.unused(xs[0] + xs[1]))
    assert_close(captured.features["unused"], model.unused(2 * x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_models_are_pooled_in_float32(dtype):
    model, x = nn.Sequential(nn.Linear(4, 5)).to(dtype), torch.randn(6, 50, 4)
    captured = features(model, x)["0"]
    assert captured.dtype == np.float32
    assert_close(captured, model(x.to(dtype)).float().mean(1))
    assert model[0].weight.dtype == dtype


@pytest.mark.parametrize("how", ["compiled", "in place", "in part", "parallel", "both"])
def test_wrappers_change_neither_names_nor_values(how):
    model, x = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3)), torch.randn(6, 4)
    expected = features(model, x)
    if how == "in place":
        model.compile(backend="eager")
    if how == "in part":
        model[2] = torch.compile(model[2], backend="eager")
    if how in ("compiled", "both"):
        model = torch.compile(model, backend="eager")
    if how in ("parallel", "both"):
        model = nn.DataParallel(model)
    with torch.no_grad():
        model.eval()(x)  # compiled with no hooks in place
    captured = features(model, x)
    assert list(captured) == list(expected) == ["1", "2"]
    np.testing.assert_array_equal(captured["2"], expected["2"])


def test_a_model_that_is_tied_to_its_batch_size():
    model, x = nn.Sequential(Apply(lambda x: x.view(6, 8)), nn.Linear(8, 3)), torch.randn(6, 2, 4)
    assert_close(features(model, x)["1"], model(x))


def test_a_last_batch_of_one_row_survives_squeeze():
    model, x = nn.Sequential(Apply(torch.squeeze), nn.Linear(4, 3)), torch.randn(7, 4, 1)
    captured = capture(model, [(x[:6], LABELS), (x[6:], [6])])
    assert_close(captured.features["1"], model(x))


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no rows"),
        ([(torch.ones(7, 4), LABELS)], "7 inputs but 6 labels"),
        ([(torch.ones(6, 4), torch.ones(6, 2, 2))], "one label, or one vector"),
        ([{"x": torch.ones(6, 4), "label": LABELS, "target": LABELS}], "'label', 'target'"),
    ],
)
def test_bad_batches(batches, message):
    with pytest.raises(LayerscopeError, match=message):
        capture(Twice(), batches)
