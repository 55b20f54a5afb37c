"""Least squares through an exponential: minimise ‖exp(wU) − y‖² for each class's indicator y."""

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.primitives import scaled_exp, weighted_grams

RELATIVE_CHANGE = 1e-8
MAX_STEPS = 100


def fit_exponential(backend: Backend, bases: Array, targets: Array) -> Array:
    """Return w as (bases, classes, d), for `bases` (bases, d, n) and `targets` (classes, n).

    Rows of a basis are orthogonal with squared norm n, or zero. Each class of each basis is a
    problem of its own, solved from w = 0 by damped Newton steps, all in one batch.
    """
    xp = backend.xp
    count, d, n = bases.shape
    solution = xp.zeros((count, len(targets), d))
    unsolved, weights = xp.arange(len(targets)), solution.copy()
    fitted = xp.ones((count, len(targets), n))
    loss = ((fitted - targets) ** 2).sum(axis=2)
    # A separable class's objective falls for ever, so it also stops once next to nothing is left.
    vanished = RELATIVE_CHANGE * loss
    damping = xp.full(loss.shape, 1e-3)
    done = xp.zeros(loss.shape, dtype="bool")
    bases, identity = xp.ascontiguousarray(bases), xp.eye(d)
    # Curvature only steers the steps, so float32 costs the solution no precision.
    rows = xp.ascontiguousarray(bases.swapaxes(1, 2), dtype="float32")

    for step in range(1, MAX_STEPS + 1):
        errors = fitted - targets
        gradient = (fitted * errors) @ bases.swapaxes(1, 2)
        # The true curvature is p(2p − y), which is negative where a member's p is below 1/2.
        curvature = fitted * xp.maximum(fitted + errors, 0.02 * fitted)
        scale = damping * (curvature.sum(axis=2) + 1e-30)
        hessians = weighted_grams(backend, rows, curvature) + scale[..., None, None] * identity
        trial = weights - xp.linalg.solve(hessians, gradient[..., None])[..., 0]

        trial_fitted = scaled_exp(backend, trial @ bases, 1.0)
        trial_loss = ((trial_fitted - targets) ** 2).sum(axis=2)
        better = (trial_loss <= loss) & ~done
        done |= (xp.abs(loss - trial_loss) <= RELATIVE_CHANGE * loss) | (trial_loss < vanished)
        weights = xp.where(better[..., None], trial, weights)
        fitted = xp.where(better[..., None], trial_fitted, fitted)
        loss = xp.where(better, trial_loss, loss)
        damping = xp.where(better, xp.maximum(damping / 5, 1e-7), xp.minimum(damping * 10, 1e12))

        solution[:, unsolved] = weights
        if step % backend.steps_between_checks == 0:
            going = xp.flatnonzero(~done.all(axis=0))
            if not len(going):
                break
            if len(going) < len(unsolved):
                unsolved, targets = unsolved[going], targets[going]
                weights, fitted, loss, vanished, damping, done = (
                    part[:, going] for part in (weights, fitted, loss, vanished, damping, done)
                )
    return solution
