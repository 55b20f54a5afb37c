"""Each layer's features, for the pipeline's own networks and for the user's models."""

from pathlib import Path

import numpy as np
import torch

from layerscope.api.sources import model_features
from layerscope.capture.extraction import capture
from layerscope.datasets.image_set import ImageSet
from layerscope.feature_files import Features
from layerscope.networks.weights import probed_layers, read_network
from layerscope.project.paths import users_path
from layerscope.project.schema import Model
from layerscope.project.trials import Trial
from layerscope.training.batches import Resident
from layerscope.training.partition import partition


def network_features(trial: Trial, weights: Path, images: ImageSet, device: str) -> Features:
    """Oyallon averages over space, on all rows. Montavon flattens, on the analysis rows."""
    if trial.study == "oyallon":
        pool = "mean"
        splits = [
            (images.train_images, images.train_labels),
            (images.test_images, images.test_labels),
        ]
    else:
        pool = "flatten"
        analysed = partition(images.train_labels, trial.params["seed"])[2:]
        splits = [(images.train_images[rows], images.train_labels[rows]) for rows in analysed]
    network = read_network(weights)
    train, test = (
        capture(
            network,
            Resident.on(torch.device("cpu"), *split).in_order(),
            layers=probed_layers(network),
            pool=pool,
            layout="BCHW",
            device=device,
        )
        for split in splits
    )
    names = np.array(images.classes)
    return Features(train.features, names[splits[0][1]], test.features, names[splits[1][1]])


def users_features(model: Model, images: ImageSet, device: str) -> Features:
    weights = users_path(model.weights) if model.weights else None
    return model_features(
        model.model, weights, images, layers=model.layers, pool=model.pool, device=device
    )
