"""`seed` makes a profile repeat, and leaves the caller's random numbers alone."""

import random
from contextlib import suppress

import numpy as np
import pytest
import torch
from torch import nn

import layerscope

SOURCES = {
    "python": random.random,
    "numpy": np.random.standard_normal,  # It draws in pairs, and keeps the second for later.
    "torch": lambda: float(torch.rand(())),
}


class Noise(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def forward(self, x):
        return x + torch.tensor([[self.draw()] for _ in x])


def spread(draw, seed=0):
    data = torch.utils.data.TensorDataset(torch.zeros(20, 2), torch.arange(20) % 2)
    model = nn.Sequential(Noise(draw))
    profile = layerscope.probe(model, data, data, probes=["collapse"], seed=seed, device="cpu")
    return profile.curve("nc1").item()


def restart():
    random.seed(5)
    np.random.seed(5)  # noqa: NPY002
    torch.manual_seed(5)
    draws()


def draws():
    return [draw() for draw in SOURCES.values()]


@pytest.mark.parametrize("draw", SOURCES.values(), ids=SOURCES)
def test_the_seed_decides_every_draw(draw):
    first = spread(draw, seed=2**40)
    draw()
    assert spread(draw, seed=2**40) == first != spread(draw, seed=1)


@pytest.mark.parametrize("divisor", [1, 0])
def test_the_callers_draws_go_on_even_after_an_error(divisor):
    restart()
    expected = draws()
    restart()
    with suppress(ZeroDivisionError):
        spread(lambda: sum(draws()) / divisor)
    assert draws() == expected


@pytest.mark.parametrize("is_running", [False, True])
def test_cuda_is_seeded_only_if_it_is_running(monkeypatch, is_running):
    """A CPU generator stands in for a GPU's."""
    on_gpu, seen = torch.Generator().manual_seed(5), set()
    before = on_gpu.get_state()
    monkeypatch.setattr(torch.cuda, "default_generators", (on_gpu,))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_running)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("CUDA was started"))
    spread(lambda: seen.add(on_gpu.initial_seed()) or random.random(), seed=7)
    assert seen == {7 if is_running else 5}
    assert on_gpu.get_state().equal(before)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_draws_on_a_gpu_repeat_and_are_restored():
    def draw():
        return float(torch.rand((), device="cuda"))

    before = torch.cuda.get_rng_state()
    first = spread(draw)
    assert torch.cuda.get_rng_state().equal(before)
    draw()
    assert spread(draw) == first
