import subprocess
import sys

import numpy as np

from layerscope.reports.findings import HARDEST_PER_SPLIT, findings, hardest_samples
from tests.reports.builders import model, results


def said(accuracies, untrained=None):
    profile = model("m", accuracies).profile
    profile.untrained = untrained and model("m", untrained).profile
    return "\n".join(findings(profile))


def test_a_steady_climb_names_only_the_last_layer_as_best():
    assert said([0.3, 0.5, 0.7]) == (
        "The best layer to take features from is block2: 70.0% accuracy "
        "(linear probe; chance is 10.0%)."
    )


def test_a_broken_layer_is_named_and_its_successors_are_not():
    drops = [line for line in said([0.3, 0.6, 0.2, 0.198, 0.25]).splitlines() if "drops" in line]
    assert len(drops) == 1
    assert "drops at block2" in drops[0]


def test_trailing_layers_within_noise_add_nothing():
    assert "last 2 layers, block2 to block3, add nothing" in said([0.3, 0.7, 0.698, 0.705])


def test_layers_that_help_any_probe_are_not_idle():
    curves = {"linear_accuracy": [0.8] * 4, "nn_accuracy": [0.5, 0.6, 0.7, 0.7]}
    assert "The last layer, d, adds nothing" in " ".join(findings(results("abcd", curves)))


def test_features_at_chance_get_no_recommendation():
    text = said([0.1, 0.103, 0.099])
    assert "No layer is clearly better than chance" in text
    assert "best layer to take" not in text


def test_training_is_measured_against_the_untrained_model():
    assert "training adds 30.0 points" in said([0.3, 0.7], untrained=[0.4, 0.3])
    assert "training adds nothing" in said([0.3, 0.7], untrained=[0.3, 0.699])


def test_undefined_layers_and_absent_probes_are_passed_over():
    assert "block0: 50.0%" in said([0.5, np.nan])
    assert findings(results(["only"], {"rankme": [3.0]})) == []


def test_hardest_samples_are_the_first_hard_rows_of_each_split():
    train = [{"split": "train", "index": i, "boundary_layers": 20 - i} for i in range(20)]
    test = [{"split": "test", "index": i, "prediction_depth": d} for i, d in enumerate([2, 0])]
    hardest = hardest_samples(results(["a"], {}, samples=train + test))
    assert list(hardest["index"]) == [*range(HARDEST_PER_SPLIT), 0]
    assert hardest_samples(results(["a"], {})).empty


def test_findings_import_no_plotting_library():
    check = "import sys, layerscope.reports.findings; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
