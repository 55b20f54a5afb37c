"""Least squares through an exponential: minimise ‖exp(wU) − y‖² for each class's indicator y."""

import numpy as np

from layerscope.numerics.backend import Array, Backend

RELATIVE_CHANGE = 1e-8
MAX_STEPS = 100
# A separable class's objective falls for ever. Below this it has nothing more to say.
_VANISHED = 1e-8
_LOG_RANGE = (-300, 30)


def fit_exponential(backend: Backend, bases: Array, targets: Array) -> Array:
    """Return w as (bases, classes, d), for `bases` (bases, d, n) and `targets` (classes, n).

    Rows of a basis are orthogonal with squared norm n, or zero. Each class of each basis is a
    problem of its own, solved from w = 0 by damped Newton steps, all in one batch.
    """
    xp = backend.xp
    count, d, n = bases.shape
    weights = xp.zeros((count, len(targets), d))
    fitted = xp.ones((count, len(targets), n))
    loss = ((fitted - targets) ** 2).sum(axis=2)
    damping = xp.full(loss.shape, 1e-3)
    done = xp.zeros(loss.shape, dtype="bool")
    # Curvature only steers the steps, so float32 costs the solution no precision.
    single = bases.astype("float32")

    for step in range(MAX_STEPS):
        if step % backend.steps_between_checks == 0:
            active = np.nonzero(~backend.to_host(done))
            if not len(active[0]):
                break
            basis, label = map(backend.asarray, active)
        gradient = (fitted * (fitted - targets)) @ bases.swapaxes(1, 2)
        current = fitted[basis, label]
        # The true curvature is p(2p − y), which is negative where a member's p is below 1/2.
        curvature = current * xp.maximum(2 * current - targets[label], 0.25 * current)
        hessians = _weighted_grams(backend, single, basis, curvature).astype("float64")
        scale = xp.einsum("bii->b", hessians) / d + 1e-30
        hessians += (damping[basis, label] * scale)[:, None, None] * xp.eye(d)
        trial = weights.copy()
        trial[basis, label] -= xp.linalg.solve(hessians, gradient[basis, label][..., None])[..., 0]

        trial_fitted = xp.exp(xp.clip(trial @ bases, *_LOG_RANGE))
        trial_loss = ((trial_fitted - targets) ** 2).sum(axis=2)
        better = (trial_loss <= loss) & ~done
        settled = xp.abs(loss - trial_loss) <= RELATIVE_CHANGE * loss
        weights = xp.where(better[..., None], trial, weights)
        fitted = xp.where(better[..., None], trial_fitted, fitted)
        loss = xp.where(better, trial_loss, loss)
        damping = xp.where(better, xp.maximum(damping / 5, 1e-7), xp.minimum(damping * 10, 1e12))
        done |= settled | (loss < _VANISHED)
    return weights


def _weighted_grams(backend: Backend, bases: Array, which: Array, weights: Array) -> Array:
    xp = backend.xp
    # The floor keeps clear of subnormal numbers, which are a hundred times slower.
    roots = xp.sqrt(xp.maximum(weights, 1e-20)).astype("float32")[:, None, :]
    grams = []
    for block in backend.blocks(len(which), 4 * bases[0].size):
        weighted = (bases if len(bases) == 1 else bases[which[block]]) * roots[block]
        grams.append(weighted @ weighted.swapaxes(1, 2))
    return xp.concatenate(grams)
