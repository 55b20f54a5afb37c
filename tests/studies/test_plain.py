import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from layerscope.benchmarks.training import textbook_network
from layerscope.studies.oyallon.fused import normalise_rectify_drop
from layerscope.studies.oyallon.network import Block, partial_relu, plain_network, signed_sqrt


def blocks(network):
    return [module for module in network if isinstance(module, Block)]


@pytest.mark.parametrize(("width", "count"), [(16, 28_240), (512, 28_330_496)])
def test_parameter_count(width, count):
    with torch.device("meta"):
        assert sum(w.numel() for w in plain_network(3, 10, width, width).parameters()) == count


@pytest.mark.parametrize(
    ("depth", "strided", "dropped"),
    [(7, [4, 6], [3, 5, 7]), (13, [6, 10], [3, 5, 7, 9, 11, 13]), (19, [8, 14], range(3, 20, 2))],
)
def test_strides_and_dropout_sit_where_the_paper_has_them(depth, strided, dropped):
    numbered = list(enumerate(blocks(plain_network(1, 2, 4, 4, depth=depth, dropout=0.4)), 1))
    assert len(numbered) == depth
    assert [n for n, block in numbered if block.conv.stride == (2, 2)] == strided
    assert [n for n, block in numbered if block.dropout] == list(dropped)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("k", [0, 3, 8])
def test_relu_touches_the_first_k_channels_and_all_of_block_one(k, training):
    torch.manual_seed(0)
    network = plain_network(2, 3, 8, k).train(training)
    x = torch.randn(16, 2, 9, 7)
    assert network[:2](x).min() == 0
    negative = network[:3](x).amin((0, 2, 3)) < 0
    assert negative.tolist() == [False] * k + [True] * (8 - k)


def test_signed_sqrt_jumps_at_zero_and_has_a_finite_gradient():
    x = torch.tensor([-4, -1e-9, 0, 1e-9, 9], requires_grad=True)
    jump = 0.1 + math.sqrt(1e-5)
    assert signed_sqrt(x).tolist() == pytest.approx([-2.1, -jump, 0, jump, 3.1], abs=1e-5)
    assert torch.autograd.grad(signed_sqrt(x).sum(), x)[0].isfinite().all()


def test_softening_changes_the_slope_and_no_value():
    x = torch.tensor([-3.9, -1e-9, 0, 0.15, 8.9], requires_grad=True)
    softened = signed_sqrt(x, 0.1)
    assert torch.equal(softened, signed_sqrt(x))
    slopes = torch.autograd.grad(softened.sum(), x)[0]
    assert slopes.tolist() == pytest.approx([1 / 4, 2.5**0.5, 2.5**0.5, 1, 1 / 6])


def test_the_network_equals_one_built_from_torchs_modules():
    torch.manual_seed(0)
    ours, theirs = plain_network(3, 10, 6, 4), textbook_network(6, 4, 0.0)
    nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(ours.parameters()), theirs.parameters()
    )
    x = torch.randn(8, 3, 16, 16)
    for training in (True, False):
        torch.testing.assert_close(
            ours.train(training)(x), theirs.train(training)(x), atol=1e-4, rtol=1e-3
        )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(3, 5), st.integers(1, 9), st.integers(1, 6), st.integers(1, 6)),
    degree=st.floats(0, 1),
    dropout=st.sampled_from([0.0, 0.4]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_the_fused_operation_equals_torchs_three(shape, degree, dropout, dtype, layout):
    torch.manual_seed(0)
    channels, k = shape[1], int(shape[1] * degree)
    x = (2 * torch.randn(shape) + 1).to(dtype, memory_format=layout).requires_grad_()
    upstream = torch.randn(shape).to(dtype)
    norm, reference = (nn.BatchNorm2d(channels, eps=1e-3, affine=False) for _ in range(2))
    y = normalise_rectify_drop(x, norm, k, dropout)
    exact = x.detach().double().requires_grad_()
    expected = partial_relu(reference.double()(exact), k)
    expected = expected * (y != 0) / (1 - dropout) if dropout else expected

    tolerance = (
        {"atol": 2e-4, "rtol": 2e-4} if dtype == torch.float32 else {"atol": 0.05, "rtol": 0.02}
    )
    for found, wanted in [
        (y, expected),
        (
            *torch.autograd.grad(y, x, upstream),
            *torch.autograd.grad(expected, exact, upstream.double()),
        ),
        (norm.running_mean, reference.running_mean),
        (norm.running_var, reference.running_var),
    ]:
        torch.testing.assert_close(found.double(), wanted, **tolerance)


def test_fused_dropout_is_even_and_independent():
    torch.manual_seed(0)
    x, norm = torch.randn(64, 8, 16, 16), nn.BatchNorm2d(8, affine=False)
    first, second = ((normalise_rectify_drop(x, norm, 0, 0.4) == 0).float() for _ in range(2))
    assert first.mean((0, 2, 3)).tolist() == pytest.approx([0.4] * 8, abs=0.015)
    for other in (second, *(first.roll(1, axis) for axis in range(4))):
        assert (first * other).mean().item() == pytest.approx(0.16, abs=0.005)


def test_the_path_that_a_gpu_takes_compiles_as_one_graph():
    block = Block(4, 4, 1, 2, "relu", 0.0)
    x = torch.randn(3, 4, 5, 5)
    compiled = torch.compile(block.after_convolution, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(block.conv(x)), block(x), atol=1e-5, rtol=1e-4)
