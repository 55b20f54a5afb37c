from dataclasses import replace

import numpy as np
import pytest
import torch

from layerscope.datasets.image_set import ImageSet
from layerscope.files import read_json
from layerscope.pipeline.plan import Job
from layerscope.pipeline.training import train_into
from layerscope.runs import Trial
from layerscope.studies.oyallon.recipe import paper_recipe, prepare, train_plain
from layerscope.studies.oyallon.study import PlainSettings
from layerscope.training import loop
from layerscope.training.batches import OnDevice
from layerscope.training.optimisers import orthogonalise
from layerscope.training.outcome import Workplace
from tests.projects import stripes

CPU = torch.device("cpu")
IMAGES = ImageSet("stripes", list("abc"), *stripes(200), *stripes(90, seed=1))
FAST = PlainSettings(
    steps=55, batch_size=16, learning_rate=0.05, validation=0.2, width=6, degree=0.5, depth=7
)


def changed(**settings):
    return FAST.model_copy(update=settings)


PAPER = changed(recipe="paper", learning_rate=0.1)


def train(settings, work, images=IMAGES, report=lambda *_: None, rivals=()):
    return train_plain(settings, images, Workplace(CPU, work, report, rivals))


def same_weights(first, second):
    pairs = zip(*(o.network.state_dict().values() for o in (first, second)), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("settings", [FAST, PAPER, changed(nonlinearity="signed_sqrt")])
def test_a_resumed_run_learns_and_ends_where_an_unbroken_one_does(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", np.inf)
    unbroken = train(settings, tmp_path / "unbroken")
    assert unbroken.scores["test_accuracy"] > 0.5  # chance is 1/3

    def interrupt(share, _):
        if share > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path, report=interrupt)
    shares = []
    resumed = train(settings, tmp_path, report=lambda share, _: shares.append(share))
    assert len(shares) == 25
    assert same_weights(resumed, unbroken)
    assert resumed.curves == unbroken.curves
    assert not same_weights(
        train(settings.model_copy(update={"seed": 1}), tmp_path / "other"), unbroken
    )


def test_the_test_rows_have_no_say_in_training(tmp_path):
    other = replace(
        IMAGES, test_images=255 - IMAGES.test_images, test_labels=IMAGES.test_labels[::-1].copy()
    )
    first, second = train(FAST, tmp_path / "first"), train(FAST, tmp_path / "second", other)
    assert same_weights(first, second)
    assert first.curves == second.curves


def test_a_trial_is_pruned_only_behind_its_rivals(tmp_path):
    behind = train(FAST, tmp_path / "behind", rivals=((2.0,) * 6,) * 3)
    assert (behind.status, behind.reason) == ("pruned", "pruned after epoch 3")
    assert train(FAST, tmp_path / "ahead", rivals=((0.0,) * 6,) * 3).status == "complete"


def test_a_trial_that_runs_out_of_memory_is_a_failure_to_try_again(tmp_path):
    # One layer of this width is more than any machine can address.
    huge = Job(Trial("huge", "oyallon", "", "", "", "", {}), changed(width=10**15), None)
    train_into(tmp_path, tmp_path, huge, IMAGES, "cpu", None, lambda *_: None)
    outcome = read_json(tmp_path / "outcome.json")
    assert (outcome["reason"], outcome["retry"]) == ("ran out of memory", True)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_so_is_one_whose_card_is_full_in_a_step_or_from_the_start(
    tmp_path, monkeypatch, message, device
):
    def fail(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(loop, "outputs_of", fail)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    monkeypatch.setattr(torch.cuda, "current_device", fail)
    job = Job(Trial("small", "oyallon", "", "", "", "", {}), FAST, None)
    train_into(tmp_path, tmp_path, job, IMAGES, device, None, lambda *_: None)
    outcome = read_json(tmp_path / "outcome.json")
    assert (outcome["reason"], outcome["retry"]) == ("ran out of memory", True)


def compile_with(monkeypatch, backend):
    """Compile on the CPU too, with the real torch.compile. Return what training says."""
    said, real = [], torch.compile
    monkeypatch.setattr(loop, "say", said.append)
    monkeypatch.setattr(loop, "_repays_compiling", lambda *_: True)
    monkeypatch.setattr(torch, "compile", lambda network, **_: real(network, backend=backend))
    return said


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler.")


def small_training(work, width=4):
    torch.manual_seed(0)
    network, batch = torch.nn.Linear(4, 3), (torch.randn(8, width), torch.arange(8) % 3)
    task = loop.Task(4, 2, lambda _: [batch] * 2, None, 0)
    *_, progress = loop.fit(network, task, paper_recipe(network, 0.1), work / "checkpoint.pt")
    return network.weight, progress


@pytest.mark.parametrize("fails", ["forward", "backward", None])
def test_training_goes_on_when_compiling_fails(tmp_path, monkeypatch, fails):
    from torch._dynamo.backends.common import aot_autograd

    expected, _ = small_training(tmp_path / "eager")
    backward = aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=no_compiler)
    said = compile_with(
        monkeypatch, {"forward": no_compiler, "backward": backward}.get(fails, "eager")
    )
    weights, progress = small_training(tmp_path)
    assert weights.equal(expected)
    assert progress.compiled == (not fails)
    assert ["C compiler" in line for line in said] == [True] * bool(fails)


def test_a_fault_of_the_network_is_not_blamed_on_compiling(tmp_path, monkeypatch):
    said = compile_with(monkeypatch, "eager")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        small_training(tmp_path, width=5)
    assert not said


def test_the_papers_rate_halves_every_ten_thousand_steps():
    factor = paper_recipe(torch.nn.Linear(1, 1), 0.25).rate_factor
    for step in range(0, 120_000, 10_000):
        assert factor(step / 120_000) == factor((step + 9_999) / 120_000) == 0.5 ** (step // 10_000)


def test_shifted_batches_are_crops_of_the_image_padded_by_reflection():
    torch.manual_seed(0)
    image = np.arange(2 * 6 * 7, dtype=np.float32).reshape(1, 2, 6, 7)
    data = OnDevice.on(CPU, np.concatenate([-image, image]), np.array([0, 1]))
    mirrored = torch.arange(1000) % 2 == 1
    inputs, labels = data.take_shifted(torch.ones(1000, dtype=torch.long), mirrored)
    padded = np.pad(image[0], [(0, 0), (2, 2), (2, 2)], "reflect")
    crops = {padded[:, y : y + 6, x : x + 7].tobytes() for y in range(5) for x in range(5)}
    assert {crop.tobytes() for crop in inputs[~mirrored].numpy()} == crops
    assert {crop.tobytes() for crop in inputs[mirrored].flip(3).numpy()} == crops
    assert labels.eq(1).all()


@pytest.mark.parametrize("flips", [False, True])
@pytest.mark.parametrize("settings", [FAST, PAPER])
def test_only_sets_that_allow_it_are_mirrored(settings, flips):
    ramps = np.broadcast_to(np.arange(12, dtype=np.uint8), IMAGES.train_images.shape).copy()
    _, task, _ = prepare(settings, replace(IMAGES, train_images=ramps, flips=flips), CPU)
    inputs = torch.cat([batch for batch, _ in task.batches(0)])
    mirrored = (inputs[:, 0, 0, 0] > inputs[:, 0, 0, -1]).float().mean().item()
    assert mirrored == (pytest.approx(0.5, abs=0.15) if flips else 0)


def test_inputs_are_standardised_with_the_training_statistics():
    network, _, _ = prepare(changed(validation=0), IMAGES, CPU)
    pixels = IMAGES.train_images / 255
    assert network.standardise.mean.item() == pytest.approx(pixels.mean())
    assert network.standardise.deviation.item() == pytest.approx(pixels.std())


@pytest.mark.parametrize("shape", [(3, 8, 72), (1, 32, 9)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert 0.6 < values.min() < values.max() < 1.25
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-3, rtol=0)
