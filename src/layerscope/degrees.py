"""From the paper's degree of non-linearity, k/K, to a number of channels. It needs no torch."""

import math


def rectified_channels(width: int, degree: float) -> int:
    # In floating point 0.29 × 100 falls just short of 29.
    return math.floor(width * degree + 1e-9)
