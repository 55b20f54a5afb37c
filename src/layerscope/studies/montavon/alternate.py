"""The alternate task: telling images from their rotations and flips."""

import torch
from torch import Tensor

from layerscope.training.batches import Examples

# 4 rotations × {no flip, horizontal, vertical}, without the identity. Four of them occur twice.
TRANSFORMS = [(turns, flip) for turns in range(4) for flip in ((), (-1,), (-2,))][1:]


def transformed(images: Tensor, which: Tensor) -> Tensor:
    """Apply TRANSFORMS[which[i]] to image i."""
    variants = torch.stack([images.rot90(turns, (2, 3)).flip(flip) for turns, flip in TRANSFORMS])
    return variants[which, torch.arange(len(images), device=images.device)]


def original_or_transformed(images: Tensor, which: Tensor) -> Examples:
    """The alternate task: each image as it is (label 1) and transformed (label 0).

    Half and half, so that always answering "transformed" scores 50% and not 11/12.
    """
    labels = torch.cat([torch.ones_like(which), torch.zeros_like(which)])
    return torch.cat([images, transformed(images, which)]), labels
