import numpy as np

from layerscope.feature_files import Features
from tests.numerics.awkward import awkward, brute_neighbours, standardised
from tests.probes.running import run_probes, values


def test_matches_votes_counted_by_hand(device):
    layers = {f"layer{seed}": awkward("duplicates", seed=seed) for seed in range(4)}
    _, labels, _, truth = layers["layer0"]
    votes = []
    for train, _, test, _ in layers.values():
        indices, _ = brute_neighbours(*standardised(train, test), 30)
        votes.append([np.bincount(labels[row]).argmax() for row in indices])
    depths = [min(d for d in range(4) if len(set(row[d:])) == 1) for row in np.transpose(votes)]

    train, test = ({name: data[side] for name, data in layers.items()} for side in (0, 2))
    results = run_probes(Features(train, labels, test, truth), probes="depth", device=device)
    np.testing.assert_allclose(
        values(results, "prediction_depth"), np.bincount(depths) / len(truth)
    )
    samples = results.samples.query("split == 'test'")
    assert samples["prediction_depth"].is_monotonic_decreasing
    assert samples.sort_values("index")["prediction_depth"].tolist() == depths
