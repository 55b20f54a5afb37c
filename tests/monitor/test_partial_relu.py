import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from layerscope import LayerscopeError, PartialReLU


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 100), st.data())
def test_values_and_gradients_are_those_of_a_relu_on_the_first_channels(sizes, per_cent, data):
    width = data.draw(st.sampled_from([1, 7, 100]))
    dim = data.draw(st.integers(0, len(sizes)))
    x = torch.randn([*sizes[:dim], width, *sizes[dim:]], generator=torch.Generator())
    x.requires_grad_()
    k = math.floor(Fraction(per_cent, 100) * width)
    first, rest = x.split([k, width - k], dim)
    expected = torch.cat([first.relu(), rest], dim)
    got = PartialReLU(per_cent / 100, dim - data.draw(st.sampled_from([0, x.ndim])))(x)
    assert got.equal(expected)
    assert torch.autograd.grad(got.sum(), x)[0].equal(torch.autograd.grad(expected.sum(), x)[0])


@pytest.mark.parametrize("degree", [-0.1, 2, math.nan])
def test_a_degree_is_a_share(degree):
    with pytest.raises(LayerscopeError, match="from 0 to 1"):
        PartialReLU(degree)
