from types import SimpleNamespace

import numpy as np
import pytest

from layerscope.reports.content import sections
from layerscope.reports.grouping import best_trial
from layerscope.reports.page import render_report
from layerscope.reports.statistics import Estimate
from layerscope.reports.verdicts import judge
from layerscope.studies import STUDIES
from layerscope.studies.montavon import claims as montavon
from layerscope.studies.oyallon import claims as oyallon
from layerscope.studies.oyallon.cohorts import Architecture, cohorts_of
from tests.reports.builders import ROWS, geometry, montavon_study, network, oyallon_study, trial

ON_GEOMETRY = ["O4", "O5a", "O5b", "O6", "O7a", "O7b"]
OYALLON = ["O1", "O2a", "O2b", "O2c", "O3", *ON_GEOMETRY, "O8"]
MONTAVON = ["M1", "M2", "M3", "M4"]


def verdicts(runs):
    return [verdict for section in sections(runs, STUDIES) for verdict in section.verdicts]


def outcomes(runs):
    return {verdict.id: verdict.outcome for verdict in verdicts(runs)}


def signed_sqrt(linear, relu, own):
    return [trial(8, 0, linear), trial(8, 8, relu), trial(8, 8, own, nonlinearity="signed_sqrt")]


def test_every_claim_holds_on_numbers_like_the_papers():
    runs = oyallon_study() + montavon_study()
    # On fewer rows, no lead is both clear (O2c) and clearly under 2 points (O2b).
    for run in runs:
        run.scores["test_rows"] = 10 * ROWS
    assert outcomes(runs) == dict.fromkeys(OYALLON + MONTAVON, "holds")


def test_every_claim_lacks_data_with_one_run_of_each_study():
    runs = [trial(32, 32, 0.88), montavon_study()[-1]]
    assert outcomes(runs) == dict.fromkeys(OYALLON + MONTAVON, "too little data")


@pytest.mark.parametrize(
    ("claim", "runs"),
    [
        ("O1", [trial(8, 8, 0.7), trial(16, 16, 0.9), trial(32, 32, 0.85)]),
        ("O1", [trial(8, 8, 0.72), trial(16, 16, 0.71), trial(32, 32, 0.7)]),
        ("O2a", [trial(32, 0, 0.9), trial(32, 32, 0.88)]),
        ("O2b", [trial(32, 19, 0.84), trial(32, 32, 0.88)]),
        ("O2b", [trial(32, 8, 0.92), trial(32, 19, 0.88), trial(32, 32, 0.88)]),
        ("O2c", [trial(32, 19, 0.86), trial(32, 32, 0.88)]),
        ("O3", signed_sqrt(0.7, 0.88, 0.79)),
        ("O3", signed_sqrt(0.7, 0.72, 0.68)),
        ("O8", [trial(32, 32, 0.88), trial(32, 3, 0.9, depth=25)]),
        ("M1", montavon_study(cnn_target=[0.17, 0.10, 0.14, 0.02, 0.01])),
        ("M2", montavon_study(pmlp_none=[0.17, 0.2, 0.1, 0.1, 0.5])),
        ("M2", montavon_study(mlp_none=[0.17, 0.2, 0.2, 0.14, 0.5])),
        ("M3", montavon_study(cnn_alternate=[0.17, 0.2, 0.2, 0.2, 0.05])),
        ("M3", montavon_study(mlp_alternate=[0.17, 0.2, 0.2, 0.2, 0.8])),
        ("M4", montavon_study(cnn_target=[0.17, 0.03, 0.02, 0.02, 0.01])),
    ],
)
def test_a_claim_does_not_hold(claim, runs):
    assert outcomes(runs)[claim] == "does not hold"


@pytest.mark.parametrize(
    ("claim", "runs"),
    [
        ("O1", [trial(8, 8, 0.7), trial(16, 16, 0.702), trial(32, 32, 0.705)]),
        ("O2a", [trial(32, 0, 0.875), trial(32, 32, 0.88)]),
        ("O2b", [trial(32, 19, 0.859), trial(32, 32, 0.88)]),
        ("O2b", [trial(32, 19, 0.861), trial(32, 32, 0.88)]),
        ("O2c", [trial(32, 19, 0.885), trial(32, 32, 0.88)]),
        ("O2c", [trial(16, 8, 0.5), trial(16, 16, 0.8), trial(32, 9, 0.88), trial(32, 32, 0.88)]),
        ("O3", signed_sqrt(0.7, 0.88, 0.805)),
        ("O3", signed_sqrt(0.7, 0.88, 0.815)),
        ("O3", signed_sqrt(0.7, 0.75, 0.7)),
        ("O8", [trial(32, 32, 0.88), trial(32, 3, 0.875, depth=25)]),
        ("M1", montavon_study(cnn_target=[0.17] * 5)),
        ("M2", montavon_study(pmlp_none=[0.17, 0.168, 0.1, 0.1, 0.5])),
        ("M3", montavon_study(cnn_alternate=[0.17, 0.2, 0.175, 0.2, 0.05])),
        ("M3", montavon_study(mlp_alternate=[0.17, 0.2, 0.2, 0.23, 0.8])),
        ("M4", montavon_study(cnn_target=[0.17] * 5)),
        ("M4", montavon_study(pmlp_target=[0.17, 0.085, 0.05, 0.03, 0.02])),
    ],
)
def test_a_difference_within_noise_decides_nothing(claim, runs):
    assert outcomes(runs)[claim] == "cannot tell"


def test_few_rows_decide_nothing_about_geometry_either_way():
    for probed in (geometry(), geometry(backwards=True)):
        counts = probed.table["metric"] == "local_support_vectors"
        probed.table.loc[counts, "value"] = np.round(probed.table.loc[counts, "value"] / 5000)
        probed.train_rows, probed.test_rows = 10, 4
        found = outcomes([trial(32, 32, 0.88, probed=probed)])
        assert {found[claim] for claim in ON_GEOMETRY} == {"cannot tell"}


@pytest.mark.parametrize(
    ("settled_at", "outcome"),
    [
        ([20, 15, 12, 8, 5], "holds"),
        ([9, 9, 9, 9, 9], "cannot tell"),
        ([9, 14, 18, 24, 5], "does not hold"),
        ([5, 8, 12, 15, 20], "does not hold"),
    ],
)
def test_o7b_needs_a_smaller_k_at_the_end_and_a_fall_on_the_way(settled_at, outcome):
    probed = geometry(depth=5)
    table = probed.table
    counts = table[table["metric"] == "local_support_vectors"]
    k = counts["layer"].map(dict(zip(probed.layers, settled_at, strict=True)))
    table.loc[counts.index, "value"] = np.where(counts["x"] < k, 9000, 5000)
    assert outcomes([trial(32, 32, 0.88, probed=probed)])["O7b"] == outcome


def test_the_page_styles_and_explains_cannot_tell():
    page = render_report([trial(32, 0, 0.875), trial(32, 32, 0.88)], studies=STUDIES)
    for part in (
        '"badge cannot-tell"',
        ".cannot-tell {",
        '"unclear"',
        ".unclear {",
        "neither confirm",
    ):
        assert part in page


def scored(random, shares, rows=ROWS):
    return [Estimate.of([right / rows], rows) for right in random.binomial(rows, shares)]


def ruling(checks, **options):
    return judge("", "", "", checks, **options).outcome


def cohort_of(cells, accuracies):
    (cohort,) = cohorts_of([trial(*cell, 0.5) for cell in cells])
    cohort.accuracy = dict(zip([Architecture(*cell) for cell in cells], accuracies, strict=True))
    return cohort


def equal_degrees(random):
    cells = [(width, k) for width in (8, 16) for k in range(1, 9)] + [(16, 16)]
    cohort = cohort_of(cells, scored(random, [0.8] * len(cells)))
    return ruling(oyallon._beats_full_degree(cohort), one_is_enough=True)


def plateau_at_its_limit(random):
    cohort = cohort_of([(16, k) for k in range(9, 17)], scored(random, [0.8, 0.82] * 4))
    return ruling(oyallon._plateau(cohort))


def flat_curve(random):
    shares = random.binomial(ROWS, [0.8] * 8) / ROWS
    return ruling([oyallon._trend(oyallon.Curve("", shares, np.full(8, 0.004), ".1%"), 0.9)])


def equal_falls(random):
    curve = oyallon.Curve("", random.normal(-10 * np.arange(8)), np.ones(8), ".3g")
    return ruling([oyallon._falls_most_at_the_end(curve)])


def networks(random, errors):
    drawn = {name: scored(random, errors) for name in ("mlp", "pmlp", "cnn")}
    return SimpleNamespace(errors=lambda network, training: drawn[network])


def level_steps(random):
    outcome = ruling(montavon._improves(networks(random, [0.2] + [0.1] * 4)))
    return "cannot tell" if outcome == "holds" else outcome  # The claim allows level steps.


def equal_shares(random):
    return ruling(montavon._postpones(networks(random, [0.2, 0.1, 0.07, 0.05, 0.02])))


@pytest.mark.parametrize(
    "draw",
    [equal_degrees, plateau_at_its_limit, flat_curve, equal_falls, level_steps, equal_shares],
)
def test_noise_alone_seldom_decides_a_claim(draw):
    random = np.random.default_rng(0)
    found = [draw(random) for _ in range(500)]
    # Two standard errors allow 2.3% on each side, and 500 draws add some scatter.
    assert max(found.count("holds"), found.count("does not hold")) <= 0.04 * len(found)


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
