"""The parts of `layerscope gpu-check` that are the same without a GPU."""

import operator
import os
import time
from functools import partial

import pytest
import torch

from layerscope.benchmarks import harness, host_check, network_parity, training
from layerscope.benchmarks.host_check import fast_recipe, run_parts, widest_that_fits
from layerscope.benchmarks.training import (
    matrix_rate,
    own_network_measurements,
    random_images,
    share_of_matrix_rate,
    training_measurements,
)
from layerscope.capture import models
from layerscope.devices import CPU
from layerscope.errors import LayerscopeError
from layerscope.files import read_json
from layerscope.training import loop
from tests.networks import small
from tests.projects import TRAINED

pytestmark = pytest.mark.slow


def test_a_part_that_fails_dies_or_overruns_leaves_the_others_results(tmp_path, monkeypatch):
    # A new process would otherwise import the pipeline.
    monkeypatch.setattr(host_check, "follow_parent", None)
    good = partial(list, [{"agrees": True}]), 60
    parts = {
        "broken": (partial(operator.truediv, 1, 0), 60),
        "dead": (partial(os._exit, 1), 60),
        "slow": (partial(time.sleep, 600), 0.1),
        "good": good,
    }
    out = tmp_path / "out.json"
    assert not run_parts(parts, {}, out)
    results = read_json(out)
    assert results["good"]["records"] == [{"agrees": True}]
    assert "ZeroDivisionError" in results["broken"]["error"]
    assert "BrokenProcessPool" in results["dead"]["error"]
    assert results["slow"] == {"unfinished": "the time ran out"}
    assert run_parts({"good": good}, {}, out)
    assert not run_parts({"differs": (partial(list, [{"agrees": False}]), 60)}, {}, out)


def test_the_small_sweep_is_valid_and_its_stages_run_without_dvc(tmp_path):
    (tmp_path / "params.yaml").write_text(host_check.SMALL_SWEEP.format(device="cpu", workers=2))
    host_check.run_stages(tmp_path, "check")
    assert (tmp_path / "results/stamps/sweep.json").exists()


@pytest.mark.parametrize(("device", "agreeing"), [("cpu", TRAINED), ("cuda", [])])
def test_a_run_that_failed_or_ran_elsewhere_fails_the_check(project, device, agreeing):
    records = host_check.where_runs_ran(project.folder, device)
    assert len(records) == len(TRAINED) + 1
    assert {record["run"] for record in records if record["agrees"]} == set(agreeing)


def test_a_mistyped_part_is_refused_before_any_runs(tmp_path):
    with pytest.raises(LayerscopeError, match="Did you mean 'probes'"):
        host_check.check_host("cuda", tmp_path / "out.json", None, ["probs"])


def test_work_is_sized_to_the_cards_rate_and_memory():
    recipe = 512, 40 * 50_000, 480
    assert widest_that_fits(700e12, 80e9, *recipe) == 512
    assert widest_that_fits(700e12, 12e9, *recipe) == 256
    assert widest_that_fits(4e12, 15e9, *recipe) == 32
    assert matrix_rate(CPU, 32) > 0


@pytest.mark.parametrize("fault", [None, "no update", "other inputs"])
def test_training_parity_allows_bfloat16_and_notices_a_fault(monkeypatch, fault):
    """The trainings that may use bfloat16 play the GPU."""
    is_gpu, outputs_of = partial(torch.is_autocast_enabled, "cpu"), loop.outputs_of

    def faulty(network, inputs):
        outputs = outputs_of(
            network, inputs.flip(0) if is_gpu() and fault == "other inputs" else inputs
        )
        return outputs.detach() + 0 * outputs if is_gpu() and fault == "no update" else outputs

    monkeypatch.setattr(loop, "uses_bfloat16", lambda recipe, _: recipe.mixed_precision)
    monkeypatch.setattr(loop, "outputs_of", faulty)
    records = network_parity.training_parity("cpu", width=8, rows=32)
    assert [record["agrees"] for record in records] == [True, not fault, not fault], records


def test_extraction_parity_notices_the_rounding_of_tf32(monkeypatch):
    """The device `auto` plays a GPU that rounds."""

    def extract(model, data, device, verbose):
        features, labels = models.extract(model, data, device="cpu")
        return {name: x * (1 + 5e-4 * (device == "auto")) for name, x in features.items()}, labels

    monkeypatch.setattr(network_parity, "extract", extract)
    monkeypatch.setattr(network_parity, "small_resnet", partial(small, channels=3))
    records = network_parity.extraction_parity(["cpu", "auto"], rows=20)
    assert [record["agrees"] for record in records] == [True, False] * 2, records


def test_the_training_benchmarks_run_and_agree_with_plain_pytorch(monkeypatch):
    monkeypatch.setattr(harness, "MOST_REPEATS", 1)
    monkeypatch.setattr(training, "BATCH_SIZE", 8)
    lines = list(training_measurements(CPU, widths=(4,), steps=1, degrees=(0.5,)))
    assert [line.agrees for line in lines] == [None, True]
    lines = list(own_network_measurements(CPU, [("small_resnet", 8, 16, True, 1)], steps=1))
    assert [line.agrees for line in lines] == [None, True]
    assert share_of_matrix_rate(CPU, width=4, side=128, steps=1)[1].ratio > 0


def test_a_fast_recipe_that_diverges_fails(monkeypatch):
    assert fast_recipe(random_images(8), CPU, width=4, epochs=1)["test_rows"] == 1
    monkeypatch.setattr(loop, "outputs_of", lambda network, inputs: network(inputs) * torch.nan)
    record = fast_recipe(random_images(8), CPU, width=4, epochs=1)
    assert (record["status"], record["agrees"]) == ("failed", False)
