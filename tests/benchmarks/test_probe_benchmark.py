import sys
import time

import numpy as np
import pytest

from layerscope.benchmarks import gpu_probes, harness, memory, parity, peers
from layerscope.benchmarks.harness import Contender, compare, markdown_table
from layerscope.benchmarks.inputs import synthetic_features
from layerscope.benchmarks.probes import agrees, benchmark_probes
from layerscope.errors import LayerscopeError
from layerscope.feature_files import write_features
from layerscope.probes.choosing import BUILT_IN
from layerscope.probes.measures import kpca
from tests.numerics.devices import STAND_IN, one_blas_thread, stand_in  # noqa: F401
from tests.probes.running import run_probes


@pytest.fixture(autouse=True)
def _run_once(monkeypatch):
    monkeypatch.setattr(harness, "MOST_REPEATS", 1)


def test_missing_and_disagreeing_peers_are_shown_as_such():
    rivals = [Contender("absent", int, "no_such_module"), Contender("wrong", lambda: 2)]
    lines = compare("sums", lambda: 1, rivals, np.equal, target=1e12)
    assert [(line.tool, line.agrees) for line in lines[1:]] == [("absent", None), ("wrong", False)]
    absent, wrong = markdown_table(lines).splitlines()[-2:]
    assert "missing" in absent
    assert "DIFFER" in wrong
    assert "MISSED" in wrong


@pytest.mark.slow
def test_installed_peers_agree_on_a_feature_file(tmp_path):
    write_features(tmp_path / "f.npz", synthetic_features(400, 100, 8, 3, layers=3))
    cases = ["neighbours", "svm", "contraction", "linear", "tuned", "oyallon", "default"]
    lines = list(benchmark_probes(cases, feature_file=tmp_path / "f.npz"))
    timed = [line for line in lines if line.tool != harness.OURS and line.seconds]
    assert len({line.work for line in timed}) == len(cases)
    assert all(line.agrees for line in timed)
    assert all("400 + 100 × 8" in line.work for line in lines)


def test_the_kernel_peer_agrees_and_a_wrong_answer_does_not(monkeypatch):
    for module in (peers, kpca):
        monkeypatch.setattr(module, "DIMENSIONS", (2, 4))
    features = synthetic_features(150, 300, 8, 3)
    table, answers = run_probes(features, probes="kpca").table, peers.kernel_analysis(features)
    assert agrees(table, answers, 300)
    answers["kpca_test_error"][0] += 0.02
    assert not agrees(table, answers, 300)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells the pages of files apart.")
def test_the_peak_counts_copies_and_not_mapped_pages(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(10**7))

    def peak(mode):
        def read():
            rows = np.load(tmp_path / "x.npy", mmap_mode=mode)
            rows.sum()
            time.sleep(0.3)

        return memory.peak_beside_files(read)

    assert peak("r") < 2e7 < 7e7 < peak(None)


def test_the_memory_case_runs_the_streaming_probes(monkeypatch):
    monkeypatch.setattr(memory, "SHAPE", (400, 100, 8, 3))
    line = memory.memory_measurement()
    assert line.work.startswith("linear + contraction + collapse + cka: 400 + 100 × 8")
    assert "1× met" in markdown_table([line])


@pytest.mark.parametrize(
    ("rows", "title"), [(300, "300 + 6 × 32"), (200, "200 + 50 × 8, 3 classes, real")]
)
def test_many_rows_are_those_of_the_file_if_it_has_enough(monkeypatch, tmp_path, rows, title):
    monkeypatch.setattr("layerscope.benchmarks.probes.MANY_ROWS", rows)
    monkeypatch.setattr("layerscope.benchmarks.probes._warm_up", lambda: None)
    write_features(tmp_path / "f.npz", synthetic_features(200, 50, 8, 3))
    (line,) = benchmark_probes(["many-rows"], feature_file=tmp_path / "f.npz")
    assert title in line.work


def test_mistyped_case():
    with pytest.raises(LayerscopeError, match="Did you mean 'svm'"):
        next(benchmark_probes(["svn"]))


@pytest.mark.usefixtures("stand_in")
def test_parity_covers_every_probe_and_notices_a_difference(monkeypatch):
    monkeypatch.setattr(kpca, "DIMENSIONS", (2, 4))
    others = ["regression", "multi-label", "no labels", "groups", "maps"]
    records = parity.check_parity("cuda", train=150, test=100)
    assert [record["probe"] for record in records] == [*BUILT_IN, *others]
    assert all(record["agrees"] and record["device"] == "cuda" for record in records), records

    contraction = parity._cases(150, 100)["contraction"]
    monkeypatch.setattr(parity, "_cases", lambda *_: {"contraction": contraction})
    monkeypatch.setattr(STAND_IN, "sqrt", lambda squares, **_: squares)
    assert not parity.check_parity("cuda", train=150, test=100)[0]["agrees"]


@pytest.mark.usefixtures("stand_in")
def test_the_gpu_lines_run_on_the_stand_in(monkeypatch):
    monkeypatch.setattr(kpca, "DIMENSIONS", (2,))
    # torch cannot read the stand-in's arrays.
    monkeypatch.setattr(harness, "is_installed", lambda _: False)
    small = synthetic_features(80, 20, 4, 2)
    lines = list(gpu_probes.gpu_measurements(small, small))
    assert [bool(line.seconds) for line in lines if line.tool == harness.OURS] == [True] * 3
    assert "| torch.cdist + topk | missing |" in markdown_table(lines)
