"""The model comes back as it was, and features go where there is room for them."""

import copy
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import layerscope
from layerscope import LayerscopeError
from layerscope.capture.untrained import untrained_copy
from tests.capture.running import capture
from tests.capture.test_outputs import Apply, assert_close


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        if x.isnan().any():
            raise ZeroDivisionError
        return x + 1


def batches_of(x, size=4):
    return [(part, [0] * len(part)) for part in x.split(size)]


@pytest.mark.parametrize("bad_row", [None, 0, 7])
def test_the_model_comes_back_as_it_was(bad_row):
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), Counting())
    model[0].eval()
    own_hook = model[0].register_forward_hook(lambda *_: None)
    flags, state = [m.training for m in model.modules()], copy.deepcopy(model.state_dict())
    x = torch.randn(8, 4)
    if bad_row is None:
        captured = capture(model, batches_of(x), layers=["3"])
        assert_close(captured.features["3"], copy.deepcopy(model).eval()(x))
    else:
        x[bad_row] = torch.nan
        with pytest.raises(ZeroDivisionError):
            capture(model, batches_of(x))
    assert [module.training for module in model.modules()] == flags
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    hooks = [key for m in model.modules() for key in (*m._forward_hooks, *m._forward_pre_hooks)]
    assert hooks == [own_hook.id]
    assert torch.is_grad_enabled()
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.skipif(torch.__version__ < "2.9", reason="needs a switch for each operation")
def test_tf32_and_autocast_are_off_during_capture_only(request):
    matmul, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    seen = set()

    def look(x):
        seen.add((matmul.fp32_precision, convolutions.fp32_precision, x.dtype))
        return x

    with torch.autocast("cpu"):
        model = nn.Sequential(nn.Linear(4, 4), Apply(look))
        capture(model, batches_of(torch.ones(4, 4)), device="cpu")
        assert torch.is_autocast_enabled("cpu")
    assert seen == {("ieee", "ieee", torch.float32)}
    assert (matmul.fp32_precision, convolutions.fp32_precision) == ("tf32", "tf32")


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_older_precision_switches_are_off_during_capture_only(request, precision):
    request.addfinalizer(partial(torch.set_float32_matmul_precision, "highest"))
    torch.set_float32_matmul_precision(precision)
    matmul, seen = torch.backends.cuda.matmul, set()

    def look(x):
        seen.add((matmul.allow_tf32, torch.backends.cudnn.allow_tf32))
        return x

    layerscope.extract(nn.Sequential(Apply(look)), batches_of(torch.ones(4, 4)))
    assert seen == {(False, False)}
    assert torch.get_float32_matmul_precision() == precision
    assert torch.backends.cudnn.allow_tf32


def test_a_model_may_use_the_older_cudnn_switches():
    def without_cudnn(x):
        with torch.backends.cudnn.flags(enabled=False):
            return -x

    captured = capture(nn.Sequential(Apply(without_cudnn)), batches_of(torch.ones(4, 4)))
    assert (captured.features["0"] == -1).all()
    assert torch.backends.cudnn.allow_tf32


def test_no_map_outlives_its_batch():
    maps, alive = [], []

    def watch(x):
        alive.append(sum(earlier() is not None for earlier in maps))
        maps.append(weakref.ref(x))
        return x

    model = nn.Sequential(nn.Conv2d(1, 2, 1), Apply(watch))
    capture(model, batches_of(torch.ones(20, 1, 4, 4)), layers=["0", "1"])
    assert len(alive) >= 5
    assert max(alive) == 0


@pytest.mark.parametrize("budget", [0, 300])
def test_features_beyond_the_budget_go_to_disk(budget):
    model, x = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 1)), torch.randn(30, 4)
    in_memory = capture(model, batches_of(x)).features
    on_disk = capture(model, iter(batches_of(x)), memory_budget=budget).features
    assert list(on_disk) == list(in_memory)
    for layer, rows in on_disk.items():
        assert isinstance(rows, np.memmap)
        assert not isinstance(in_memory[layer], np.memmap)
        np.testing.assert_array_equal(rows, in_memory[layer], strict=True)


def test_an_impossible_request_is_refused_after_one_batch():
    class Endless:
        served = 0

        def __len__(self):
            return 10**12

        def __iter__(self):
            while True:
                self.served += 1
                yield torch.ones(4, 4), [0] * 4

    data = Endless()
    with pytest.raises(LayerscopeError, match=r"16,000,000\.0 GB \(layer '0'"):
        capture(nn.Sequential(nn.Linear(4, 1000)), data)
    assert data.served == 1


def test_the_untrained_copy_keeps_nothing_that_was_learned():
    model = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8), nn.BatchNorm1d(4))
    model.class_token = nn.Parameter(torch.zeros(1, 4))
    model.scale = nn.Parameter(torch.zeros(4))
    for value in model.state_dict().values():
        value.fill_(7)
    untrained = untrained_copy(model, seed=1).state_dict()
    assert all((value.abs() < 7).all() for value in untrained.values())
    assert all((value == 7).all() for value in model.state_dict().values())
    torch.testing.assert_close(untrained_copy(model, seed=1).state_dict(), untrained)
    assert not untrained_copy(model, seed=2).class_token.equal(untrained["class_token"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_features_that_fit_stay_on_the_gpu_and_the_model_goes_home():
    model, x = nn.Sequential(nn.Conv2d(8, 8, 3)), torch.randn(8, 8, 9, 9)
    rows = capture(model, batches_of(x), device="cuda", keep_on_gpu=True).features["0"]
    assert rows.is_cuda
    assert_close(rows.cpu(), model(x).mean((2, 3)), 1e-5)
    spilled = capture(model, batches_of(x), device="cuda", keep_on_gpu=True, memory_budget=200)
    assert_close(spilled.features["0"], rows.cpu(), 1e-6)
