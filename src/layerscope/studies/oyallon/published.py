"""The test accuracies that Oyallon (2017) reports, after 120,000 steps of the `paper` recipe."""

from layerscope.studies.oyallon.cohorts import Architecture

PUBLISHED_BUDGET = "120,000 steps"
PUBLISHED: dict[str, dict[Architecture, float]] = {
    "cifar10": {
        Architecture(16, 16): 0.798,
        Architecture(32, 32): 0.880,
        Architecture(128, 128): 0.947,
        Architecture(512, 512): 0.954,
        Architecture(256, 256, nonlinearity="signed_sqrt"): 0.890,
    },
    "cifar100": {Architecture(16, 16): 0.306, Architecture(512, 512): 0.796},
}
# Results that belong to no single cell.
PUBLISHED_BY_DEGREE = {
    "cifar10": "Published: about 70% at k = 0, and 89.8% at the best degree for K = 32."
}
