"""pool="tokens": a row of features for each labelled token."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from layerscope.capture.batches import Batch
from layerscope.capture.padding import is_token_ids
from layerscope.capture.rows import Rows
from layerscope.errors import LayerscopeError
from layerscope.probes.targets import IGNORED


class About(NamedTuple):
    """What is known of each row of features."""

    rows: np.ndarray  # the row of the data that it comes from
    labels: Any  # an array, or None
    places: np.ndarray | None = None  # of its word or token in that row
    words: np.ndarray | None = None  # or its token's id, as text


def by_token(batch: Batch, rows: Rows) -> Rows:
    """Have every real token pooled on its own, unless it has the label −100."""
    masks = [torch.as_tensor(rows.pooled)] if torch.is_tensor(rows.pooled) else []
    if _has_token_labels(batch):
        masks.append(torch.as_tensor(batch.labels != IGNORED))
    if batch.word_places is not None:
        masks.append(torch.as_tensor(batch.word_places >= 0))
    if (ids := _ids(rows)) is not None:
        masks.append(torch.ones(ids.shape, dtype=torch.bool))
    if not masks:
        raise LayerscopeError("pool='tokens' needs token ids, a mask, or a label for each token.")
    if len(widths := sorted({mask.shape[1] for mask in masks})) > 1:
        raise LayerscopeError(
            f"With pool='tokens', a batch's tokens and labels must be equally many, and they are "
            f"{widths[0]} and {widths[1]} a row. Give the label −100 to tokens that have none."
        )
    return replace(rows, pooled=torch.stack(masks).all(0), is_by_token=True)


def _has_token_labels(batch: Batch) -> bool:
    return batch.labels is not None and batch.labels.ndim == 2


def _ids(rows: Rows) -> torch.Tensor | None:
    for leaf, axis in zip(rows.leaves, rows.form.row_axes, strict=True):
        if axis is not None and torch.is_tensor(leaf) and leaf.ndim > 1:
            return leaf.movedim(axis, 0).cpu() if is_token_ids(leaf) else None
    return None


def first_tokens(rows: Rows, most: int) -> Rows:
    return replace(
        rows, pooled=rows.pooled & (rows.pooled.flatten().cumsum(0) <= most).view_as(rows.pooled)
    )


def described(batch: Batch, rows: Rows) -> About:
    if not rows.is_by_token:
        return About(rows.places, batch.labels)
    row, token = rows.pooled.numpy().nonzero()
    labels = batch.labels
    if labels is not None:
        labels = labels[row, token] if _has_token_labels(batch) else labels[row]
    if batch.words is not None and batch.word_places is not None:
        return About(
            rows.places[row], labels, batch.word_places[row, token], batch.words[row, token]
        )
    ids = _ids(rows)
    places = rows.real[0].cumsum(1).numpy()[row, token] - 1 if rows.real else token
    words = None if ids is None else ids.numpy()[row, token].astype(str)
    return About(rows.places[row], labels, places, words)
