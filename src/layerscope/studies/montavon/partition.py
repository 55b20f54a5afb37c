"""Montavon's split of the training set. Imports no torch."""

from typing import NamedTuple

import numpy as np

from layerscope.splits import stratified_split


class Partition(NamedTuple):
    """Rows of the training set: 45,000, 5,000, 2,500 and 7,500 of MNIST's 60,000."""

    train: np.ndarray
    select: np.ndarray
    analysis_fit: np.ndarray
    analysis_test: np.ndarray


def partition(labels: np.ndarray, seed: int) -> Partition:
    sizes = [round(len(labels) * share / 24) for share in (18, 2, 1)]
    return Partition(*stratified_split(labels, sizes, seed))
