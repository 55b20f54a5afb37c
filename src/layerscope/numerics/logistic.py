"""Logistic regression as scikit-learn defines it, by L-BFGS, with C given or cross-validated.

Weights are (fits, outputs, features + 1). All folds are solved as one problem, so that they share
each pass over the rows, the preconditioner and the solver's steps.
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend

C_GRID = tuple(10 ** (power / 2) for power in range(-10, 5))
FOLDS = 5
MAX_STEPS = 2000
MEMORY = 12
SKETCH_RANK = 64
LONG_ROW = 512
# Both must hold: scikit-learn's bound on the mean gradient, and one on the fall still to come.
GRADIENT_TOLERANCE = 1e-4
OBJECTIVE_TOLERANCE = 1e-6
# Folds only have to rank the values of C.
FOLD_SLACK = 300
# A strong penalty shrinks all logits, which costs no accuracy. So each C is scored at the best of
# these factors. None is below 1, so that overfitting still shows.
SHARPENINGS = 2 ** np.linspace(0, 1, 5, dtype="float32")


class Fit(NamedTuple):
    weights: Array  # (outputs, features + 1); the last column is the intercept.
    c: float
    objective: float
    converged: bool
    # On the host, each row's outputs from the fit that did not see it. None if c was given.
    held_out: np.ndarray | None


class _Softmax:
    """One class per row. Scores are (fits, outputs, rows)."""

    def __init__(self, backend: Backend, labels: Array, classes: int) -> None:
        self.xp, self.labels, self.outputs = backend.xp, labels, int(classes)
        # Two classes share one weight vector w = w₁ − w₀, and ‖w‖² = 2(‖w₀‖² + ‖w₁‖²).
        self.strength = 2.0 if classes == 2 else 1.0

    def subtract_truth(self, chances: Array, block: slice) -> None:
        chances[:, self.labels[block], self.xp.arange(chances.shape[2])] -= 1

    def squash(self, scores: Array, block: slice) -> Array:
        """Turn scores into probabilities in place, and return the loss of each fit and row."""
        xp = self.xp
        scores -= scores.max(axis=1, keepdims=True)
        true_scores = scores[:, self.labels[block], xp.arange(scores.shape[2])]
        # The floor keeps clear of subnormal numbers, which are a hundred times slower.
        xp.exp(xp.maximum(scores, -40, out=scores), out=scores)
        totals = scores.sum(axis=1)
        scores /= totals[:, None]
        return xp.log(totals) - true_scores

    def pin(self, change: Array) -> Array:
        """A shift common to all classes changes nothing, so only rounding points that way."""
        return change - change.sum(axis=1, keepdims=True) / self.outputs


class _Sigmoids:
    """Any number of labels per row."""

    strength = 1.0

    def __init__(self, backend: Backend, targets: Array) -> None:
        self.xp, self.outputs = backend.xp, targets.shape[1]
        self.truth = targets.T.astype("bool", order="C")

    def subtract_truth(self, chances: Array, block: slice) -> None:
        chances -= self.truth[:, block]

    def squash(self, scores: Array, block: slice) -> Array:
        xp = self.xp
        losses = xp.maximum(scores, 0) - scores * self.truth[:, block]
        odds = xp.exp(xp.clip(scores, -40, 40))
        scores[...] = odds / (1 + odds)
        return (losses + xp.log1p(xp.minimum(odds, 1 / odds))).sum(axis=1)

    def pin(self, change: Array) -> Array:
        return change


class _Curvature(NamedTuple):
    """The loss's Hessian, as if it were one factor per output times one matrix over features.

    That matrix is taken exactly along `vectors`, and as even along the rest.
    """

    vectors: Array
    leading: Array
    rest: Array | None
    intercept: Array

    def inverse(self, strength: float, floor: float) -> Callable[[Array], Array]:
        """The intercept has no penalty, so only `floor` bounds its step."""
        vectors = self.vectors
        rest = 0 if self.rest is None else 1 / (self.rest + strength)
        excess = 1 / (self.leading + strength) - rest
        freed = 1 / (self.intercept + floor) - 1 / (self.intercept + strength)

        def apply(slope: Array) -> Array:
            along = slope.reshape(-1, len(vectors)).astype("float32", copy=False) @ vectors
            along = (along.reshape(-1, *excess.shape) * excess).reshape(along.shape)
            step = rest * slope + (along @ vectors.T).reshape(slope.shape)
            if strength > floor:
                step[..., -1] += freed * slope[..., -1]
            return step

        return apply


class _Problem:
    def __init__(self, backend: Backend, rows: Array, link: _Softmax | _Sigmoids) -> None:
        self.backend, self.rows, self.link = backend, rows, link
        self.steps = 0
        self._kept: tuple[int, _Curvature] | None = None

    def _blocks(self, fits: int, at_least: int = 256) -> list[slice]:
        row_bytes = 4 * (self.rows.shape[1] + fits * self.link.outputs)
        return self.backend.blocks(len(self.rows), row_bytes, at_least)

    def evaluate(self, weights: Array, c: float, seen: Array | None) -> tuple[Array, Array]:
        """`seen` is 1 where a fit trains on a row, and else 0."""
        single = weights.astype("float32", copy=False)

        def part(block: slice) -> tuple[Array, Array]:
            rows = self.rows[block]
            errors = _scores(single, rows)
            losses = self.link.squash(errors, block)
            self.link.subtract_truth(errors, block)
            if seen is not None:
                losses *= seen[:, block]
                errors *= seen[:, None, block]
            slope = errors.reshape(-1, errors.shape[2]) @ rows
            return losses.sum(dtype="float64"), slope.reshape(weights.shape)

        gradient = self.link.strength / c * weights
        gradient[..., -1] = 0
        objective = _dot(gradient, weights).astype("float64") / 2
        for loss, slope in self.backend.imap(part, self._blocks(len(weights))):
            objective += loss
            gradient += slope
        return objective, self.link.pin(gradient)

    def held_out(self, weights: Array, folds: Array) -> tuple[Array, float]:
        """Return each row's logits from its own fold's fit, and their least squared error."""
        xp, factors = self.backend.xp, self.backend.asarray(SHARPENINGS)[:, None, None]

        def part(block: slice) -> tuple[Array, Array]:
            scores = _scores(weights, self.rows[block])
            logits = scores[folds[block], :, xp.arange(scores.shape[2])]
            errors = factors * logits.T.copy()
            self.link.squash(errors, block)
            self.link.subtract_truth(errors, block)
            return logits, (errors**2).sum(axis=(1, 2), dtype="float64")

        logits, errors = zip(*self.backend.imap(part, self._blocks(len(weights))), strict=True)
        return xp.concatenate(logits), float(xp.stack(errors).sum(axis=0).min())

    def curvature(self, weights: Array) -> _Curvature:
        """A wide layer's full matrix is made, and made anew, only once steps have cost more."""
        n, width = self.rows.shape
        if width <= 2 * SKETCH_RANK:
            return self._curvature(weights, sketched=False)
        cost = width / (2 * self.link.outputs + 20) * (1 + 20 * width / n)
        if self.steps < cost:
            return self._curvature(weights, sketched=True)
        if self._kept is None or self.steps >= self._kept[0] + cost:
            self._kept = self.steps, self._curvature(weights, sketched=False)
        return self._kept[1]

    def _curvature(self, weights: Array, sketched: bool) -> _Curvature:
        backend, xp, width = self.backend, self.backend.xp, self.rows.shape[1]
        single = weights.mean(axis=0, keepdims=True).astype("float32")
        rank, sketch = (SKETCH_RANK, self._sketch) if sketched else (width, None)

        def part(block: slice) -> tuple[Array, Array, Array]:
            rows = self.rows[block]
            doubt = _scores(single, rows)
            self.link.squash(doubt, block)
            doubt = doubt[0] * (1 - doubt[0])
            root = xp.sqrt(doubt.sum(axis=0) + 1e-12)
            along = rows if sketch is None else sketch[block]
            weighted = along[:, :rank] * root[:, None]
            trace = 0 if sketch is None else along[:, -1] @ root**2
            return doubt.sum(axis=1), weighted.T @ weighted, trace

        doubts, scatter, total = xp.full(self.link.outputs, 1e-12), xp.zeros((rank, rank)), 0.0
        for doubt, gram, trace in backend.imap(part, self._blocks(1, at_least=rank)):
            doubts += doubt
            scatter += gram
            total += trace
        values, vectors = xp.linalg.eigh(scatter)
        shares, rest = (doubts / doubts.sum())[:, None], None
        if sketched:
            vectors = self._leading_subspace @ vectors
            rest = (shares * xp.maximum(total - values.sum(), 0) / (width - rank)).astype("float32")
        leading = (shares * xp.maximum(values, 0)).astype("float32")
        return _Curvature(vectors.astype("float32"), leading, rest, doubts)

    @cached_property
    def _sketch(self) -> Array:
        """Each row's place in the leading subspace, and then its squared norm."""
        xp, subspace = self.backend.xp, self._leading_subspace
        sketch = xp.empty((len(self.rows), SKETCH_RANK + 1), dtype="float32")

        def fill(block: slice) -> None:
            rows = self.rows[block]
            sketch[block, :-1] = rows @ subspace
            sketch[block, -1] = xp.einsum("ij,ij->i", rows, rows)

        self.backend.map(fill, self._blocks(1))
        return sketch

    @cached_property
    def _leading_subspace(self) -> Array:
        """Roughly the rows' leading directions, by power steps from evenly spaced rows."""
        xp, rows = self.backend.xp, self.rows
        subspace = rows[xp.arange(SKETCH_RANK) * len(rows) // SKETCH_RANK].T

        def image(subspace: Array, block: slice) -> Array:
            part = rows[block]
            return part.T @ (part @ subspace)

        for _ in range(2):
            parts = self.backend.imap(partial(image, subspace), self._blocks(1))
            subspace = xp.linalg.qr(sum(parts))[0]
        return subspace


def fit_logistic(
    backend: Backend,
    rows: Array,
    labels: Array,
    classes: int,
    c: float | None,
    folds: np.ndarray | None,
) -> Fit:
    """`rows` are float32 and end in a column of ones, whose weight is not penalised.

    If `c` is None, it is the one of `C_GRID` with the least Brier score on held-out rows, after
    `SHARPENINGS`. `folds` then numbers each row's fold from 0, on the host.
    """
    return _fit(_Problem(backend, rows, _Softmax(backend, labels, classes)), c, folds)


def fit_multilabel(
    backend: Backend, rows: Array, targets: Array, c: float | None, folds: np.ndarray | None
) -> Fit:
    """As `fit_logistic`, with a binary regression for each 0/1 column of `targets`."""
    return _fit(_Problem(backend, rows, _Sigmoids(backend, targets)), c, folds)


def _fit(problem: _Problem, c: float | None, folds: np.ndarray | None) -> Fit:
    start = problem.backend.xp.zeros((1, problem.link.outputs, problem.rows.shape[1]))
    held_out = None
    if c is None:
        assert folds is not None
        c, weights, logits = _tune(problem, folds)
        start += weights.mean(axis=0)
        held_out = problem.backend.to_host(logits)
    weights, objective, converged = _minimise(problem, start, c)
    return Fit(weights[0], c, float(objective), converged, held_out)


def _tune(problem: _Problem, folds: np.ndarray) -> tuple[float, Array, Array]:
    """Walk from the strongest penalty. Return the best C, the folds' weights and their logits."""
    backend, (n, width) = problem.backend, problem.rows.shape
    seen = backend.asarray((folds != np.arange(folds.max() + 1)[:, None]).astype("float32"))
    weights = backend.xp.zeros((len(seen), problem.link.outputs, width), dtype="float32")
    folds, least, size = backend.asarray(folds), np.inf, -1.0
    start = weights
    for c in C_GRID:
        previous, weights = weights, _minimise(problem, start, c, seen)[0]
        # The path is nearly straight in log C, so the next fit starts further along it.
        start = weights if c == C_GRID[0] else 2 * weights - previous
        logits, error = problem.held_out(weights, folds)
        if error < least:
            least, best = error, (c, weights, logits)
        # A rise of a few rows' worth can be chance, with a signal in weak directions still to come.
        turned = error > least * (1 + min(10 / n, 0.05))
        previous_size, size = size, float((weights[..., :-1] ** 2).sum())
        # Weights that have stopped growing are no longer held back by the penalty.
        settled, perfect = size <= 1.1 * previous_size, error < 0.25
        if turned or settled or perfect:
            break
    return best


def _minimise(
    problem: _Problem, weights: Array, c: float, seen: Array | None = None
) -> tuple[Array, Array, bool]:
    """Return the weights, the objective, and whether it converged."""
    backend, xp, link = problem.backend, problem.backend.xp, problem.link
    slack = 1 if seen is None else FOLD_SLACK
    objective, gradient = problem.evaluate(weights, c, seen)
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)
    next_refresh, length = 0, 1.0

    for step in range(MAX_STEPS):
        if step == next_refresh:
            precondition = problem.curvature(weights).inverse(link.strength / c, link.strength)
            next_refresh = 2 * step + 4
        direction = link.pin(_direction(gradient, history, precondition))
        if step and step % backend.steps_between_checks == 0:
            flat = xp.abs(gradient).max() <= slack * GRADIENT_TOLERANCE * len(problem.rows)
            # The objective tends to 0 where every target is constant.
            bound = slack * OBJECTIVE_TOLERANCE * xp.maximum(objective, 0.01)
            if flat & (-_dot(gradient, direction) <= bound):
                return weights, objective, True
        move = length * direction
        trial_objective, trial_gradient = problem.evaluate(weights + move, c, seen)
        problem.steps += 1
        # The objective is convex, so a rejected step teaches as much as an accepted one.
        change = trial_gradient - gradient
        bend = _dot(move, change)
        history.append((move, change, 1 / xp.where(bend > 1e-30, bend, xp.inf)))
        # Near the end rounding hides the fall, but a slope that is still downhill proves it.
        accepted = (trial_objective < objective) | (_dot(trial_gradient, move) <= 0)
        weights = weights + accepted * move
        gradient = gradient + accepted * change
        objective = xp.where(accepted, trial_objective, objective)
        length = xp.where(accepted, 1.0, length / 2).astype("float32")
    return weights, objective, False


def _direction(
    gradient: Array,
    history: deque[tuple[Array, Array, Array]],
    precondition: Callable[[Array], Array],
) -> Array:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
    direction, shares = -gradient, []
    for move, change, inverse in reversed(history):
        shares.append(inverse * _dot(move, direction))
        direction -= shares[-1] * change
    direction = precondition(direction)
    if history:
        _, change, inverse = history[-1]
        direction /= inverse * _dot(change, precondition(change)) + (inverse == 0)
    for move, change, inverse in history:
        direction += (shares.pop() - inverse * _dot(change, direction)) * move
    return direction


def _scores(weights: Array, rows: Array) -> Array:
    flat = weights.reshape(-1, weights.shape[2])
    # BLAS reads long rows faster from the left, which more than repays the transposed copy.
    scores = (rows @ flat.T).T.copy() if rows.shape[1] > LONG_ROW else flat @ rows.T
    return scores.reshape(*weights.shape[:2], -1)


def _dot(first: Array, second: Array) -> Array:
    return first.ravel().dot(second.ravel())
