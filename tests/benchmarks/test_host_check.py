"""The parts of `layerscope gpu-check` that are the same without a GPU."""

import time

import torch

from layerscope.benchmarks.host_check import fast_recipe, run_parts, tracked_sweep
from layerscope.benchmarks.training import (
    own_network_measurements,
    random_images,
    share_of_matrix_rate,
    training_measurements,
)
from layerscope.files import read_json

CPU = torch.device("cpu")


def test_a_part_that_fails_or_overruns_leaves_the_others_results(tmp_path):
    parts = {
        "good": lambda: [{"agrees": True}],
        "broken": lambda: 1 / 0,
        "slow": lambda: time.sleep(60),
    }
    out = tmp_path / "out.json"
    assert not run_parts(parts, {}, out, seconds=1)
    results = read_json(out)
    assert results["good"]["records"] == [{"agrees": True}]
    assert "ZeroDivisionError" in results["broken"]["error"]
    assert results["slow"] == {"unfinished": "the time ran out"}
    assert run_parts({"good": parts["good"]}, {}, out, seconds=60)
    assert not run_parts({"differs": lambda: [{"agrees": False}]}, {}, out, seconds=60)


def test_the_small_sweep_runs_without_dvc_and_reads_back_its_device():
    assert [record["agrees"] for record in tracked_sweep("cpu")] == [True] * 3


def test_the_training_benchmarks_run_and_agree_with_plain_pytorch():
    lines = list(training_measurements(CPU, widths=(4,), steps=1))
    assert [line.agrees for line in lines] == [None, True] * 2
    lines = list(own_network_measurements(CPU, [("small_resnet", 8, 16, True, 1)], steps=1))
    assert [line.agrees for line in lines] == [None, True]
    assert share_of_matrix_rate(CPU, width=4, side=128)[1].ratio > 0
    assert fast_recipe(random_images(8), CPU, width=4, epochs=1)["test_rows"] == 1
