"""Each layer's features, for the pipeline's own networks and for the user's models."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb

import numpy as np
import torch

from layerscope.api.sources import model_features
from layerscope.capture.extraction import capture
from layerscope.capture.loading import LoadedModel, load_model
from layerscope.datasets.image_set import ImageSet
from layerscope.errors import LayerscopeError, ModelError
from layerscope.feature_files import Features
from layerscope.networks.weights import probed_layers, read_network
from layerscope.project.paths import users_path
from layerscope.project.schema import Model
from layerscope.project.trials import Trial
from layerscope.project.watching import is_users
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


@contextmanager
def _as_model_errors() -> Iterator[None]:
    try:
        yield
    except LayerscopeError:
        raise
    except Exception as error:
        frames = [
            frame for frame in extract_tb(error.__traceback__) if is_users(Path(frame.filename))
        ]
        place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(f"The model raised {type(error).__name__}{place}: {reason}.") from error


@_as_model_errors()
def load_users_model(model: Model) -> LoadedModel:
    weights = users_path(model.weights) if model.weights else None
    if weights and not weights.is_file():
        raise LayerscopeError(f"{model.weights} does not exist.") from FileNotFoundError()
    return load_model(model.model, weights)


@_as_model_errors()
def users_features(
    model: Model, loaded: LoadedModel, images: ImageSet, device: str, verbose: bool = True
) -> Features:
    return model_features(
        loaded, images, layers=model.layers, pool=model.pool, device=device, verbose=verbose
    )
