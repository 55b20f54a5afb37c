"""Pooling takes the right axes. Sizes are equal on purpose, so that shapes give nothing away."""

import numpy as np
import pytest
import torch
from torch import nn

from layerscope import LayerscopeError
from tests.capture.running import capture
from tests.capture.test_outputs import Apply, assert_close, features

N = 6


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def last_layer(model, x, **options):
    return features(model, x, layers=[str(len(model) - 1)], **options).popitem()[1]


def permute(*axes):
    return Apply(lambda x: x.permute(axes).contiguous() * 2)


CASES = {
    "BCHW": (4, (2, 3), lambda: [nn.Conv2d(N, N, 1), nn.ReLU()]),
    "BCHW, channels last in memory": (
        4,
        (2, 3),
        lambda: [nn.Conv2d(N, N, 1), Apply(lambda x: x.to(memory_format=torch.channels_last))],
    ),
    "BHWC from a convolution": (4, (1, 2), lambda: [nn.Conv2d(N, N, 1), permute(0, 2, 3, 1)]),
    "BHWC from a linear map": (4, (1, 2), lambda: [nn.Linear(N, N), nn.GELU()]),
    "BCHW from a linear map": (4, (2, 3), lambda: [nn.Linear(N, N), permute(0, 3, 1, 2)]),
    "BCTHW": (5, (2, 3, 4), lambda: [nn.Conv3d(N, N, 1)]),
    "BCT": (3, 2, lambda: [nn.Conv1d(N, N, 1), nn.ReLU(inplace=True)]),
    "BTD": (3, 1, lambda: [nn.Linear(N, N)]),
    "BTD from a convolution": (3, 1, lambda: [nn.Conv1d(N, N, 1), permute(0, 2, 1)]),
    "BTD from patches": (
        4,
        1,
        lambda: [nn.Conv2d(N, N, (2, 3), (2, 3)), Apply(lambda x: x.flatten(2).transpose(1, 2))],
    ),
    "TBD": (3, 0, lambda: [permute(1, 0, 2), nn.TransformerEncoderLayer(N, 2, 8)]),
    "TBD from an LSTM": (3, 0, lambda: [permute(1, 0, 2), nn.LSTM(N, N), Apply(lambda x: x[0])]),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("case", CASES)
def test_mean_is_over_positions(case, mode):
    ndim, positions, layers = CASES[case]
    model, x = nn.Sequential(*layers()).eval(), torch.randn([N] * ndim)
    with mode():
        captured = last_layer(model, x)
    assert_close(captured, model(x).mean(positions))


@pytest.mark.parametrize("tokens", [N, 9])
def test_inputs_that_come_time_first(tokens):
    model, x = nn.Sequential(nn.GRU(4, 5)), torch.randn(tokens, N, 4)
    assert_close(last_layer(model, x), model(x)[0].mean(0))


def test_token_mixing_does_not_turn_the_residual_stream():
    class Mixer(nn.Linear):
        def forward(self, x):
            return super().forward(x.mT).mT + x

    model, x = nn.Sequential(nn.Linear(N, N), Mixer(N, N)), torch.randn(N, N, N)
    assert_close(last_layer(model, x), model(x).mean(1))


def test_an_input_has_the_layout_of_the_layer_that_reads_it():
    model, x = nn.Sequential(nn.Identity(), nn.Conv2d(N, 2, 1)), torch.randn(N, N, N, N)
    assert_close(features(model, x, layers=["0"])["0"], x.mean((2, 3)))


@pytest.mark.parametrize(
    ("shape", "layout", "positions"),
    [((N, 4, 5), "BCT", 2), ((N, 4, 5), {"0": "BTD"}, 1), ((N, 4, 4, 4), "NHWC", (1, 2))],
)
def test_an_ambiguous_layout_stops_and_names_the_option(shape, layout, positions):
    model, x = nn.Sequential(nn.Tanh()), torch.randn(shape)
    with pytest.raises(LayerscopeError, match=r"Layer '0' has shape \(B, 4, .*`layout`"):
        last_layer(model, x)
    assert_close(last_layer(model, x, layout=layout), x.tanh().mean(positions))
    assert_close(last_layer(model, x, pool="flatten"), x.tanh().flatten(1))


def means_in_batches(model, x, size):
    batches = [(part, [0] * len(part)) for part in x.split(size)]
    return capture(model, batches, layers=[str(len(model) - 1)]).features.popitem()[1]


@pytest.mark.parametrize("size", [1, 13])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_mean_after_an_instance_norm_is_constant(shift, dtype, size):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8, affine=True))
    model.append(Apply(lambda x: x.to(dtype) * 1))
    nn.init.constant_(model[1].bias, shift)
    x = torch.randn(40, 3, 8, 8) + torch.randn(40, 3, 1, 1)
    rows = means_in_batches(model, x, size)
    assert (rows == rows[0]).all()


@pytest.mark.parametrize("size", [1, 13])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-8, 0), (1e-30, 0), (1e-4, 1)])
def test_real_means_keep_every_bit_beside_one_of_rounding(scale, shift, size):
    x = torch.randn(40, 4, 8, 8)
    x[:, 0] -= x[:, 0].mean((1, 2), keepdim=True)
    x[:20, 1] = 0
    x = x * scale + shift
    rows = means_in_batches(nn.Sequential(nn.Identity()), x, size)
    assert (rows[:, 0] == rows[0, 0]).all()
    x = x.contiguous(memory_format=torch.channels_last)
    expected = torch.cat([part.mean((2, 3)) for part in x.split(size)])
    np.testing.assert_array_equal(rows[:, 1:], expected[:, 1:])


def test_flatten_ignores_the_order_in_memory():
    x = torch.randn(N, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_close(last_layer(nn.Sequential(nn.Identity()), x, pool="flatten"), x.flatten(1))


def test_class_and_register_tokens_are_left_out_only_where_they_are():
    prefix = Apply(lambda x: torch.cat([torch.full((len(x), 2, 5), 9.0), x], dim=1))
    model, x = nn.Sequential(nn.Linear(4, 5), prefix), torch.randn(N, 7, 4)
    for rows in features(model, x, skip_tokens=2).values():
        assert_close(rows, model[0](x).mean(1))
    first = features(model, x, pool="cls")
    assert list(first) == ["1"]
    assert (first["1"] == 9).all()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, x, attention_mask=None, mask=None):
        real = mask if attention_mask is None else attention_mask
        return self.encoder(x, src_key_padding_mask=None if real is None else real == 0)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("options", [{}, {"skip_tokens": 1}, {"pool": "cls"}])
def test_padding_changes_nothing(left, options):
    model, x = Encoder(), torch.randn(N, 8, 4)
    real = torch.arange(8) < torch.arange(2, 8)[:, None]
    real = real.flip(1) if left else real
    alone = capture(model, [(x[row, real[row]][None], [row]) for row in range(N)], **options)
    for inputs in ({"x": x, "attention_mask": real.long()}, (x, real)):
        padded = features(model, inputs, **options)
        assert list(padded) == ["encoder.layers.0", "encoder.layers.1"]
        for layer, rows in padded.items():
            np.testing.assert_allclose(rows, alone.features[layer], atol=1e-5)


def test_a_mask_of_unknown_sense_names_the_option():
    model, x, real = Encoder(), torch.randn(N, 8, 4), torch.arange(8).expand(N, 8) < 5
    with pytest.raises(LayerscopeError, match=r"'mask' may mark padding.*mask=lambda"):
        features(model, {"x": x, "mask": real})
    told = features(model, {"x": x, "mask": real}, mask=lambda inputs: inputs["mask"])
    assert_close(told["encoder.layers.1"], model.eval()(x[:, :5]).mean(1), 1e-5)
    with pytest.raises(LayerscopeError, match="has 8 tokens"):
        features(model, x, mask=lambda inputs: real[:, :3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "maen"}, "Did you mean 'mean'"),
        ({"pool": "cls"}, r"'0' \(BCHW\) has no class token"),
        ({"pool": lambda maps: maps.mean((0, 2, 3))}, "'0' gave 2 rows"),
        ({"skip_tokens": 1}, "no captured layer is pooled over tokens"),
        ({"layout": "HWC"}, "needs one B"),
        ({"layout": {"0": "BCT"}}, "has 4 axes"),
        ({"layout": {"9": "BCT"}}, "not captured"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(LayerscopeError, match=message):
        features(nn.Sequential(nn.Conv2d(3, 2, 1)), torch.randn(N, 3, 4, 4), **options)


def test_flattening_inputs_of_several_sizes_names_the_layer():
    batches = [(torch.ones(2, 3, side, side), [0, 1]) for side in (4, 5)]
    with pytest.raises(LayerscopeError, match=r"'0' gave 32 features .* 50"):
        capture(nn.Sequential(nn.Conv2d(3, 2, 1)), batches, pool="flatten")
