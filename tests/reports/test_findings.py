import subprocess
import sys

import numpy as np
import pytest

from layerscope import probe_arrays
from layerscope.reports.findings import comparison
from layerscope.reports.samples import HARDEST_PER_SPLIT, hardest_samples
from tests.reports.builders import results


def profile_of(strengths, rows=500, seed=0, **options):
    """The layers share their noise, as those of a network do."""
    y, noise = np.arange(rows) % 4, np.random.default_rng(seed).normal(size=(rows, 8))
    layers = {f"l{at}": noise + size * np.eye(8)[y] for at, size in enumerate(strengths)}
    return probe_arrays(layers, y, **{"probes": "linear", "maps": False} | options)


def test_a_steady_climb_gets_one_sentence():
    profile = profile_of([0, 1, 4])
    assert profile.findings == [
        f"The best layer to take features from is l2: linear accuracy "
        f"{profile.values('linear_accuracy')[2]:.1%}, where chance is 25.0%."
    ]
    assert profile.tied_layers == ["l2"]


def test_a_broken_layer_is_named_and_its_successors_are_not():
    (_, drop) = profile_of([1, 4, 0.1, 0, 0.1]).findings
    assert drop.startswith("The linear accuracy drops at l2: from")


def test_a_gradual_fall_is_found_and_never_called_nothing():
    text = " ".join(profile_of(np.linspace(2.6, 0.5, 12)).findings)
    assert ("falls from" in text, "drops" in text, "nothing" in text) == (True, False, False)


def test_layers_add_nothing_only_where_the_rows_rule_out_a_gain():
    few, many = (" ".join(profile_of([0.5, 2, 2, 2], rows).findings) for rows in (200, 5000))
    assert "40 test rows cannot tell l1 from l2 or l3. Roughly" in few
    assert "nothing" not in few
    assert "The last 2 layers, l2 to l3, add nothing that matters" in many
    assert "cannot tell" not in many


def test_a_layer_that_was_picked_on_the_test_rows_says_so():
    tuned, fixed = (profile_of([2, 2.05], linear_c=c).findings[0] for c in ("auto", 1))
    assert ("picked on the test rows" in tuned, "picked on the test rows" in fixed) == (False, True)


def test_test_rows_that_contradict_the_training_rows_decide():
    y, noise = np.arange(400) % 2, np.random.default_rng(0).normal(size=(400, 2))
    shortcut = np.r_[9 * y[:300], np.zeros(100)]
    layers = {"shortcut": noise + shortcut[:, None], "real": noise + 2 * y[:, None]}
    train, test = ({k: v[part] for k, v in layers.items()} for part in (np.s_[:300], np.s_[300:]))
    profile = probe_arrays(train, y[:300], test, y[300:], probes="linear")
    assert (profile.best_layer, profile.tied_layers) == ("real", ["real"])
    assert "do not bear out shortcut" in profile.findings[0]


@pytest.mark.parametrize(
    ("untrained", "said"),
    [(0.5, "training adds"), (2.02, "cannot tell whether training helps"), (6, "points worse")],
)
def test_training_is_measured_against_the_untrained_model(untrained, said):
    profile = profile_of([2])
    profile.untrained = profile_of([untrained])
    assert said in profile.findings[-1]


@pytest.mark.parametrize(
    ("strengths", "rival", "said"),
    [
        ((2, 1.8), {}, "“a” has the best features"),
        ((2, 2), {}, "cannot tell “a”"),
        ((0, 0), {}, "No run is clearly better than chance"),
        ((3, 1), {"rows": 5004}, "differ in their data"),
        ((3, 1), {"seed": 0, "probes": "knn"}, "differ in their data"),
    ],
)
def test_a_comparison_names_only_a_clear_winner_on_the_same_rows(strengths, rival, said):
    a, b = profile_of(strengths[:1], 5000), profile_of(strengths[1:], **{"rows": 5000} | rival)
    assert said in comparison({"a": a, "b": b})[0]


def test_hardest_samples_are_the_first_hard_rows_of_each_split():
    # Rows 0 and 1 are each other's neighbour.
    train = [
        {"split": "train", "index": i, "boundary_layers": 20 - i, "neighbour_index": int(i == 0)}
        for i in range(20)
    ]
    test = [{"split": "test", "index": i, "prediction_depth": d} for i, d in enumerate([2, 0])]
    hardest = hardest_samples(results(["a"], {}, samples=train + test))
    assert list(hardest["index"]) == [0, *range(2, HARDEST_PER_SPLIT + 1), 0]
    assert hardest_samples(results(["a"], {})).empty


def test_findings_import_no_plotting_library():
    check = "import sys, layerscope.reports.findings; sys.exit('vl_convert' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
