"""Linear CKA between the layers of two models, from the unbiased HSIC (Song et al. 2012)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layerscope.console import progress
from layerscope.errors import LayerscopeError
from layerscope.feature_files import mapped
from layerscope.numerics.alignment import MIN_ROWS, Centred, alignment
from layerscope.numerics.backend import Backend, select_backend
from layerscope.probes import rows


def cka_matrix(a: Mapping[str, Any], b: Mapping[str, Any], device: str = "auto") -> np.ndarray:
    """Return the CKA of each layer of `a` (rows) with each of `b`; NaN for a constant layer."""
    rows.check_layers(a, "first model's")
    rows.check_layers(b, "second model's")
    backend = select_backend(device)
    matrix = np.empty((len(a), len(b)))
    with backend.one_blas_thread(), progress("Comparing", matrix.size) as advance:
        second_hsic: dict[str, float] = {}
        for i, first_name in enumerate(a):
            first = _load(backend, a, first_name, None)
            for j, second_name in enumerate(b):
                second = _load(backend, b, second_name, second_hsic.get(second_name))
                second_hsic[second_name] = second.hsic
                if len(first.rows) != len(second.rows):
                    raise LayerscopeError(
                        f"CKA needs the same rows on both sides, but layer {first_name!r} has "
                        f"{len(first.rows):,} and layer {second_name!r} has {len(second.rows):,}."
                    )
                matrix[i, j] = alignment(first, second)
                advance(1)
    backend.release_memory()
    return matrix


def _load(backend: Backend, layers: Mapping[str, Any], name: str, hsic: float | None) -> Centred:
    where = f"Layer {name!r}"
    array = rows.as_array(backend, mapped(layers, name), where)
    if len(array) < MIN_ROWS:
        raise LayerscopeError(f"{where} has {len(array)} row(s), and CKA needs {MIN_ROWS}.")
    rows.check_size(backend, len(array), rows.width_of(array), where, streams=True)
    flat = rows.flat_rows(backend, array)
    rows.check_values(backend, flat, where, None)
    return Centred(backend, flat, hsic)
