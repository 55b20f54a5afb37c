import pytest

from layerscope.reports.content import sections
from layerscope.reports.grouping import best_trial
from layerscope.studies import STUDIES
from layerscope.studies.oyallon.cohorts import Architecture, cohorts_of
from tests.reports.builders import geometry, montavon_study, network, oyallon_study, trial

ON_GEOMETRY = ["O4", "O5a", "O5b", "O6", "O7a", "O7b"]
OYALLON = ["O1", "O2a", "O2b", "O2c", "O3", *ON_GEOMETRY, "O8"]
MONTAVON = ["M1", "M2", "M3", "M4"]


def verdicts(runs):
    return [verdict for section in sections(runs, STUDIES) for verdict in section.verdicts]


def outcomes(runs):
    return {verdict.id: verdict.outcome for verdict in verdicts(runs)}


def test_every_claim_holds_on_numbers_like_the_papers():
    runs = oyallon_study() + montavon_study()
    assert outcomes(runs) == dict.fromkeys(OYALLON + MONTAVON, "holds")


def test_every_claim_lacks_data_with_one_run_of_each_study():
    runs = [trial(32, 32, 0.88), montavon_study()[-1]]
    assert outcomes(runs) == dict.fromkeys(OYALLON + MONTAVON, "too little data")


@pytest.mark.parametrize(
    ("claim", "runs"),
    [
        ("O1", [trial(8, 8, 0.7), trial(16, 16, 0.9), trial(32, 32, 0.85)]),
        ("O1", [trial(8, 8, 0.7), trial(16, 16, 0.702), trial(32, 32, 0.705)]),
        ("O2a", [trial(32, 0, 0.875), trial(32, 32, 0.88)]),
        ("O2b", [trial(32, 19, 0.859), trial(32, 32, 0.88)]),
        ("O2b", [trial(32, 8, 0.91), trial(32, 19, 0.88), trial(32, 32, 0.88)]),
        ("O2c", [trial(32, 19, 0.885), trial(32, 32, 0.88)]),
        ("O3", [trial(8, 0, 0.7), trial(8, 8, 0.88), trial(8, 8, 0.8, nonlinearity="signed_sqrt")]),
        ("O3", [trial(8, 0, 0.7), trial(8, 8, 0.75), trial(8, 8, 0.7, nonlinearity="signed_sqrt")]),
        ("O8", [trial(32, 32, 0.88), trial(32, 3, 0.875, depth=25)]),
        ("M1", montavon_study(cnn_target=[0.17, 0.10, 0.14, 0.02, 0.01])),
        ("M1", montavon_study(cnn_target=[0.17] * 5)),
        ("M2", montavon_study(pmlp_none=[0.17, 0.168, 0.1, 0.1, 0.5])),
        ("M2", montavon_study(mlp_none=[0.17, 0.2, 0.2, 0.175, 0.5])),
        ("M3", montavon_study(cnn_alternate=[0.17, 0.2, 0.2, 0.2, 0.05])),
        ("M3", montavon_study(mlp_alternate=[0.17, 0.2, 0.2, 0.23, 0.8])),
        ("M4", montavon_study(cnn_target=[0.17, 0.03, 0.02, 0.02, 0.01])),
    ],
)
def test_a_claim_does_not_hold(claim, runs):
    assert outcomes(runs)[claim] == "does not hold"


def test_claims_on_geometry_do_not_hold_when_every_trend_is_reversed():
    found = outcomes([trial(32, 32, 0.88, probed=geometry(backwards=True))])
    assert {found[claim] for claim in ON_GEOMETRY} == {"does not hold"}


def test_a_rising_neighbour_classifier_far_behind_the_svm_refutes_o4():
    probed = geometry()
    probed.table.loc[probed.table["metric"] == "nn_accuracy", "value"] -= 0.1
    assert outcomes([trial(32, 32, 0.88, probed=probed)])["O4"] == "does not hold"


def test_an_absent_probe_costs_only_its_own_claim():
    probed = geometry()
    probed.table = probed.table[~probed.table["metric"].str.startswith("svm")]
    found = outcomes([trial(32, 32, 0.88, probed=probed)])
    assert [claim for claim in ON_GEOMETRY if found[claim] != "holds"] == ["O4"]
    assert found["O4"] == "too little data"


def test_exactly_two_points_below_the_best_is_on_the_plateau():
    assert outcomes([trial(32, 19, 0.88), trial(32, 32, 0.90)])["O2b"] == "holds"


def test_half_of_a_narrow_network_is_not_on_the_plateau():
    assert outcomes([trial(8, 4, 0.7), trial(8, 8, 0.9)])["O2b"] == "too little data"


@pytest.mark.parametrize(
    "other",
    [
        {"dataset": "mnist"},
        {"data_hash": "other"},
        {"recipe": "paper"},
        {"budget": "9 epochs"},
        {"learning_rate": 0.3},
        {"depth": 7},
        {"status": "pruned"},
    ],
)
def test_a_run_in_another_setting_is_no_third_width(other):
    two = [trial(8, 8, 0.7), trial(16, 16, 0.8)]
    assert outcomes([*two, trial(32, 32, 0.9)])["O1"] == "holds"
    found = verdicts([*two, trial(32, 32, 0.9, **other)])
    assert {verdict.outcome for verdict in found if verdict.id == "O1"} == {"too little data"}


def test_montavons_networks_are_not_mixed_across_budgets():
    longer = network("cnn", "target", [0.17, 0.14, 0.06, 0.02, 0.01], budget="99 epochs")
    found = verdicts([*montavon_study()[:-1], longer])
    assert [verdict.outcome for verdict in found if verdict.id == "M1"] == ["too little data"] * 2


def test_a_cell_in_two_sweeps_is_one_seed_and_keeps_its_probes():
    probed = trial(8, 8, 0.7, sweep="again", probed=geometry())
    (cohort,) = cohorts_of([trial(8, 8, 0.7), probed, trial(8, 8, 0.8, seed=1)])
    assert cohort.accuracy[Architecture(8, 8)].seeds == 2
    assert cohort.accuracy[Architecture(8, 8)].mean == pytest.approx(0.75)
    assert cohort.reference is probed


def test_the_best_trial_is_chosen_on_validation_rows_or_not_at_all():
    validated = trial(8, 8, 0.7, validated=0.9)
    pruned = trial(32, 32, None, validated=0.95, status="pruned")
    assert best_trial([trial(16, 16, 0.99, validated=0.8), validated, pruned]) is validated
    assert best_trial(oyallon_study()) is None
