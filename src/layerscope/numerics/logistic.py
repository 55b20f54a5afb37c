"""Multinomial logistic regression as scikit-learn defines it at C = 1, by L-BFGS."""

from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from layerscope.numerics.backend import Array, Backend

MAX_STEPS = 2000
MEMORY = 12
SKETCH_RANK = 64
# Both must hold: scikit-learn's bound on the mean gradient, and one on the fall still to come.
GRADIENT_TOLERANCE = 1e-4
OBJECTIVE_TOLERANCE = 1e-6


class Logistic(NamedTuple):
    weights: Array  # (classes, features + 1); the last column is the intercept.
    objective: float
    converged: bool


class _Problem:
    def __init__(self, backend: Backend, rows: Array, labels: Array, classes: int) -> None:
        xp = backend.xp
        self.backend, self.rows, self.labels = backend, rows, labels
        # Two classes share one weight vector w = w₁ − w₀, and ‖w‖² = 2(‖w₀‖² + ‖w₁‖²).
        self.strength = 2.0 if classes == 2 else 1.0
        self.penalty = xp.full(rows.shape[1], self.strength)
        self.penalty[-1] = 0
        self.blocks = backend.blocks(len(rows), 4 * (rows.shape[1] + classes), at_least=256)

    def _softmax(self, weights: Array, block: slice) -> tuple[Array, Array, tuple[Array, Array]]:
        """Return probabilities as (classes, rows), the loss, and where the true classes are."""
        xp = self.backend.xp
        scores = weights @ self.rows[block].T
        scores -= scores.max(axis=0)
        truth = (self.labels[block], xp.arange(scores.shape[1]))
        loss = -scores[truth].sum(dtype="float64")
        # The floor keeps clear of subnormal numbers, which are a hundred times slower.
        xp.exp(xp.maximum(scores, -40, out=scores), out=scores)
        totals = scores.sum(axis=0)
        scores /= totals
        return scores, loss + xp.log(totals).sum(dtype="float64"), truth

    def evaluate(self, weights: Array) -> tuple[Array, Array]:
        single = weights.astype("float32")

        def part(block: slice) -> tuple[Array, Array]:
            errors, loss, truth = self._softmax(single, block)
            errors[truth] -= 1
            return loss, errors @ self.rows[block]

        gradient = self.penalty * weights
        objective = (gradient * weights).sum() / 2
        for loss, slope in self.backend.imap(part, self.blocks):
            objective += loss
            gradient += slope
        # A shift common to all classes changes nothing, so only rounding points that way.
        return objective, gradient - gradient.mean(axis=0)

    def preconditioner(self, weights: Array, rank: int) -> Callable[[Array], Array]:
        """Invert the Hessian as if it were one factor per class times one matrix over features.

        That matrix is taken exactly along `rank` leading directions, and as even along the rest.
        """
        backend, xp, width = self.backend, self.backend.xp, self.rows.shape[1]
        single = weights.astype("float32")
        subspace = self._leading_subspace if rank < width else None

        def part(block: slice) -> tuple[Array, Array, Array]:
            doubt = self._softmax(single, block)[0]
            doubt *= 1 - doubt
            rows, root = self.rows[block], xp.sqrt(doubt.sum(axis=0) + 1e-12)
            weighted = (rows if subspace is None else rows @ subspace) * root[:, None]
            trace = xp.einsum("ij,ij->i", rows, rows) @ root**2
            return doubt.sum(axis=1), weighted.T @ weighted, trace

        shares, scatter, total = xp.full(len(weights), 1e-12), xp.zeros((rank, rank)), 0.0
        blocks = backend.blocks(len(self.rows), 4 * (width + len(weights)), at_least=rank)
        for share, gram, trace in backend.imap(part, blocks):
            shares += share
            scatter += gram
            total += trace
        values, vectors = xp.linalg.eigh(scatter)
        vectors = (vectors if subspace is None else subspace @ vectors).astype("float32")
        shares = (shares / shares.sum())[:, None]
        leading = 1 / (shares * xp.maximum(values, 0) + self.strength)
        rest = 0 * shares
        if subspace is not None:
            spread = xp.maximum(total - values.sum(), 0) / (width - rank)
            rest = 1 / (shares * spread + self.strength)
        excess = (leading - rest).astype("float32")
        return lambda slope: rest * slope + (slope.astype("float32") @ vectors * excess) @ vectors.T

    @cached_property
    def _leading_subspace(self) -> Array:
        """Roughly the rows' leading directions, by power steps from evenly spaced rows."""
        xp, rows = self.backend.xp, self.rows
        subspace = rows[xp.arange(SKETCH_RANK) * len(rows) // SKETCH_RANK].T

        def image(subspace: Array, block: slice) -> Array:
            return rows[block].T @ (rows[block] @ subspace)

        for _ in range(2):
            parts = self.backend.imap(partial(image, subspace), self.blocks)
            subspace = xp.linalg.qr(sum(parts))[0]
        return subspace


def fit_logistic(backend: Backend, rows: Array, labels: Array, classes: int) -> Logistic:
    """`rows` are float32 and end in a column of ones, whose weight is not penalised."""
    xp = backend.xp
    problem = _Problem(backend, rows, labels, classes)
    n, width = rows.shape
    weights = xp.zeros((classes, width))
    objective, gradient = problem.evaluate(weights)
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)
    # The full preconditioner is made only once the steps so far have cost more than it does.
    full_cost = width / (2 * classes + 20) * (1 + 20 * width / n) if width > 2 * SKETCH_RANK else 0
    next_refresh, length, converged = 0, 1.0, False

    for step in range(MAX_STEPS):
        if step == next_refresh:
            rank = width if step >= full_cost else SKETCH_RANK
            precondition = problem.preconditioner(weights, rank)
            next_refresh = 2 * step + 4
        direction = _direction(gradient, history, precondition)
        if step % backend.steps_between_checks == 0:
            flat = xp.abs(gradient).max() <= GRADIENT_TOLERANCE * n
            fall = -(gradient * direction).sum()
            if converged := bool(flat & (fall <= OBJECTIVE_TOLERANCE * objective)):
                break
        move = length * direction
        trial_objective, trial_gradient = problem.evaluate(weights + move)
        # The objective is convex, so a rejected step teaches as much as an accepted one.
        change = trial_gradient - gradient
        curvature = (move * change).sum()
        history.append((move, change, 1 / xp.where(curvature > 0, curvature, xp.inf)))
        # Near the end rounding hides the fall, but a slope that is still downhill proves it.
        accepted = (trial_objective < objective) | ((trial_gradient * move).sum() <= 0)
        weights = weights + accepted * move
        gradient = gradient + accepted * change
        objective = xp.where(accepted, trial_objective, objective)
        length = xp.where(accepted, 1.0, length / 2)
    return Logistic(weights, float(objective), converged)


def _direction(
    gradient: Array,
    history: deque[tuple[Array, Array, Array]],
    precondition: Callable[[Array], Array],
) -> Array:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
    direction, shares = -gradient, []
    for move, change, inverse in reversed(history):
        shares.append(inverse * move.ravel().dot(direction.ravel()))
        direction -= shares[-1] * change
    direction = precondition(direction)
    if history:
        _, change, inverse = history[-1]
        direction /= inverse * (change * precondition(change)).sum() + (inverse == 0)
    for move, change, inverse in history:
        direction += (shares.pop() - inverse * change.ravel().dot(direction.ravel())) * move
    return direction - direction.mean(axis=0)
