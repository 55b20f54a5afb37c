"""Choosing a GPU and leaving it again, with the stand-in for CuPy and injected failures."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import layerscope
from layerscope import devices
from layerscope.benchmarks.inputs import synthetic_features
from layerscope.capture import state
from layerscope.devices import is_out_of_memory, torch_device
from layerscope.errors import LayerscopeError
from layerscope.numerics import backend as backends
from layerscope.numerics.backend import select_backend
from layerscope.pipeline.workers import cards_in_turn
from tests.numerics.devices import stand_in  # noqa: F401
from tests.numerics.stand_in import DeviceArray

FEATURES = synthetic_features(40, 20, 4, 2)
QUICK = {"probes": "contraction", "maps": False}
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nMore lines."


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def said(monkeypatch):
    """What is said on a machine that has a driver."""
    lines = []
    for module in (backends, devices):
        monkeypatch.setattr(module, "has_nvidia_driver", lambda: True)
    for module in (backends, state):
        monkeypatch.setattr(module, "say", lines.append)
    backends._say_once.cache_clear()
    return lines


@pytest.fixture
def two_cards(monkeypatch):
    """torch lists two cards. Return the cards that have been made current, the latest last."""
    current = [0]

    @contextmanager
    def on_card(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "device", on_card)
    monkeypatch.setattr(devices, "_try_kernels", lambda _: None)
    return current


def test_the_trial_kernels_run_and_draw_no_random_numbers():
    before = torch.get_rng_state()
    devices._try_kernels(devices.CPU)
    assert torch.get_rng_state().equal(before)


def test_a_driver_that_torch_cannot_use_is_reported_once(said, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert [torch_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    (line,) = said
    assert line.startswith("Networks run on the CPU")
    assert "built for CUDA 13.0" in line


@pytest.mark.usefixtures("two_cards")
def test_a_listed_card_that_runs_no_kernel_is_not_chosen(said, monkeypatch):
    monkeypatch.setattr(devices, "_try_kernels", raising(RuntimeError(NO_KERNEL)))
    assert torch_device("auto").type == "cpu"
    assert "no kernel image is available for execution on the device)" in said[0]
    with pytest.raises(LayerscopeError, match=r"device is 'cuda', but .*no kernel image"):
        torch_device("cuda")


@pytest.mark.usefixtures("two_cards")
def test_cards_go_by_name_or_to_workers_in_turn(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert cards_in_turn("cuda", 3) == ["0", "1", "0"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert cards_in_turn("cuda", 3) == ["5", "3", "5"]
    assert cards_in_turn("cuda:1", 2) == cards_in_turn("cpu", 2) == [None, None]
    assert torch_device("cuda:1").index == 1
    with pytest.raises(LayerscopeError, match=r"torch finds 2 GPU"):
        torch_device("cuda:2")
    with pytest.raises(LayerscopeError, match="Unknown device 'cuda:x'"):
        torch_device("cuda:x")


@pytest.mark.usefixtures("two_cards")
@pytest.mark.parametrize(("device", "card"), [("auto", 1), ("cuda", 1), ("cuda:0", 0)])
def test_a_baseline_goes_to_the_card_of_its_model(device, card):
    class OnSecondCard:
        is_cuda, device = True, torch.device("cuda:1")

        def parameters(self):
            return iter([self])

    with devices.on_card_of(OnSecondCard(), device):
        assert torch_device(device).index == card


@pytest.mark.usefixtures("two_cards")
def test_a_model_that_does_not_fit_the_card_runs_on_the_cpu(said):
    def move(device):
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model, data = nn.Sequential(nn.Linear(4, 2)), (torch.ones(6, 4), torch.arange(6))
    model.to = move
    features, _ = layerscope.extract(model, data)
    np.testing.assert_allclose(features["0"], model(data[0]).detach(), rtol=1e-5)
    assert "does not fit" in said[0]
    with pytest.raises(torch.OutOfMemoryError):
        layerscope.extract(model, data, device="cuda")


def test_cupy_without_its_libraries_is_not_chosen(stand_in, said, monkeypatch):  # noqa: F811
    missing = ImportError("libcusolver.so.12: cannot open shared object file")
    monkeypatch.setattr(stand_in.linalg, "eigh", raising(missing))
    assert not select_backend("auto").on_gpu
    assert "libcusolver" in said[0]
    with pytest.raises(LayerscopeError, match="libcusolver"):
        select_backend("cuda")


@pytest.mark.usefixtures("stand_in")
def test_inexact_products_are_refused(monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    with pytest.raises(LayerscopeError, match="CUPY_TF32"):
        select_backend("cuda")


def test_the_probes_get_the_memory_that_torch_has_cached(stand_in, monkeypatch):  # noqa: F811
    release = partial(monkeypatch.setattr, stand_in, "FREE_BYTES", stand_in.FREE_BYTES)
    monkeypatch.setattr(stand_in, "FREE_BYTES", 100)
    monkeypatch.setattr(torch.cuda, "empty_cache", release)
    assert layerscope.probe_arrays(*FEATURES, device="cuda", **QUICK).provenance["device"] == "cuda"


def test_probes_that_run_out_of_gpu_memory_run_on_the_cpu(stand_in, said, monkeypatch):  # noqa: F811
    monkeypatch.setattr(stand_in, "asarray", raising(MemoryError("Out of memory allocating")))
    profile = layerscope.probe_arrays(*FEATURES, **QUICK)
    assert profile.provenance["device"] == "cpu"
    assert profile.table.equals(layerscope.probe_arrays(*FEATURES, device="cpu", **QUICK).table)
    assert ["does not fit" in line for line in said] == [True]
    with pytest.raises(LayerscopeError, match="ran out of cuda memory"):
        layerscope.probe_arrays(*FEATURES, device="cuda", **QUICK)


def test_so_do_those_that_are_known_not_to_fit(stand_in, said, monkeypatch):  # noqa: F811
    monkeypatch.setattr(stand_in, "FREE_BYTES", 100)
    model, data = nn.Sequential(nn.Linear(4, 4)), (torch.randn(40, 4), torch.arange(40) % 2)
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: False)
    assert layerscope.probe(model, data, **QUICK).provenance["device"] == "cpu"
    assert ["does not fit" in line for line in said] == [True]
    with pytest.raises(LayerscopeError, match="Probing it takes about"):
        layerscope.probe_arrays(*FEATURES, device="cuda", **QUICK)


@pytest.mark.usefixtures("stand_in")
def test_bad_input_is_not_tried_again_on_the_cpu(said):
    with pytest.raises(LayerscopeError, match="NaN"):
        layerscope.probe_arrays({"a": np.full((40, 2), np.nan)}, FEATURES.train_labels, **QUICK)
    assert not said


@pytest.mark.parametrize(
    ("device", "cards", "used"),
    [("cuda", (1, 1), 1), ("cuda", (1, 0), 1), ("cuda:1", (0, 0), 1), ("cuda:0", (1, 1), 0)],
)
def test_probes_run_on_any_card(stand_in, monkeypatch, device, cards, used):  # noqa: F811
    layers, fetched, get = {}, set(), DeviceArray.get
    for place, card in enumerate(cards):
        with stand_in.cuda.Device(card):
            layers[str(place)] = stand_in.asarray(FEATURES.train["layer0"])
    monkeypatch.setattr(DeviceArray, "get", lambda array: fetched.add(array._card) or get(array))
    there = layerscope.probe_arrays(layers, FEATURES.train_labels, device=device, **QUICK)
    assert (fetched, DeviceArray.current_card) == ({used}, 0)
    on_host = dict.fromkeys(layers, FEATURES.train["layer0"])
    here = layerscope.probe_arrays(on_host, FEATURES.train_labels, device="cpu", **QUICK)
    np.testing.assert_allclose(there.table["value"], here.table["value"], rtol=1e-6)
    np.testing.assert_allclose(layerscope.compare(layers, layers, device=device), 1, rtol=1e-5)
    with pytest.raises(LayerscopeError, match="invalid device ordinal"):
        select_backend("cuda:2")


def test_other_errors_are_not_taken_for_lack_of_memory():
    assert not is_out_of_memory(RuntimeError(NO_KERNEL))
    assert not is_out_of_memory(KeyError("out of memory"))
