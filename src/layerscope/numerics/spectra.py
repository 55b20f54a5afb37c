"""Eigenvalues of covariances, and leading eigenvectors of kernel matrices."""

import numpy as np

from layerscope.numerics.backend import Array, Backend

NEGLIGIBLE_EIGENVALUE = 1e-10
_LANCZOS_BLOCK = 24
_RESIDUAL = 1e-6


def scatter_matrix(backend: Backend, rows: Array, centre: Array) -> Array:
    """Return XᵀX for X = rows − centre, or XXᵀ if that is smaller. Their eigenvalues agree."""
    tall = rows.shape[0] >= rows.shape[1]

    def part(block: slice) -> Array:
        centred = rows[block] - centre if tall else (rows[:, block] - centre[block]).T
        return centred.T @ centred

    side = min(rows.shape)
    return sum(backend.imap(part, backend.blocks(max(rows.shape), 8 * side, at_least=side)))


def eigenvalues(backend: Backend, scatter: Array) -> Array:
    """Return them largest first, with rounding's negative ones set to 0."""
    return backend.xp.maximum(backend.xp.linalg.eigvalsh(scatter)[::-1], 0)


def leading_eigenpairs(backend: Backend, matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the largest eigenvalues of a positive semi-definite matrix, and vectors as rows.

    Block Lanczos grows a basis until the residuals are small. Where that would take half of
    the whole space, a full decomposition is cheaper.
    """
    xp, size, step = backend.xp, len(matrix), _LANCZOS_BLOCK
    capacity = size // 2 // step * step
    first_check = max(int(3.6 * count), 4 * step)
    if capacity >= first_check:
        noise = backend.asarray(np.random.default_rng(0).standard_normal((step + 1) * size))
        basis, projected = xp.empty((capacity, size)), xp.zeros((capacity, capacity))
        block = _orthonormal(backend, noise[: step * size].reshape(step, size))
        next_check = first_check
        for end in range(step, capacity + 1, step):
            basis[end - step : end] = block
            known = basis[:end]
            image = block @ matrix
            # In exact arithmetic the image overlaps only the last two blocks. The overlap that
            # rounding adds is removed at the end of the step.
            recent = slice(max(end - 2 * step, 0), end)
            projected[end - step : end, recent] = overlap = image @ basis[recent].T
            image -= overlap @ basis[recent]
            if end >= next_check:
                next_check = end + max(step, end // 5)
                values, mixes = xp.linalg.eigh(projected[:end, :end], UPLO="L")
                values, mixes = values[::-1][:count], mixes.T[::-1][:count].copy()
                residuals = xp.linalg.norm(mixes[:, -step:] @ image, axis=1)
                floor = NEGLIGIBLE_EIGENVALUE * values[0]
                if bool((residuals <= _RESIDUAL * xp.maximum(values, 10 * floor)).all()):
                    if _may_hide_copies(backend, values, step):
                        break
                    return values, mixes @ known
            # A kernel of low rank leaves nothing new. A trace of noise keeps the basis growing.
            trace = noise[end : end + step * size].reshape(step, size)
            block = _orthonormal(backend, image + trace * (1e-17 * projected[0, 0]))
            block = _orthonormal(backend, block - (block @ known.T) @ known)
    values, vectors = xp.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count].copy()


def _orthonormal(backend: Backend, rows: Array) -> Array:
    return backend.xp.linalg.qr(rows.T)[0].T


def _may_hide_copies(backend: Backend, values: Array, step: int) -> bool:
    """Lanczos finds a block's worth of a repeated eigenvalue, and can miss any beyond that."""
    first, last = values[: max(len(values) - step + 1, 0)], values[step - 1 :]
    repeated = (first - last <= _RESIDUAL * first) & (first > NEGLIGIBLE_EIGENVALUE * values[0])
    return bool((repeated & (last - values[-1] > _RESIDUAL * first)).any())
