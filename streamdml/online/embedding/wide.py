"""A wide map's block of steps: see `compiled.wide`."""

import numpy as np
from scipy.linalg import blas, lapack

from streamdml.compiled import wide
from streamdml.compiled.layout import Floats, Singles

_SINGLE_BITS = ~np.int64((1 << 29) - 1)  # of a double: those that a single has too


def take_steps(components: Floats, pulls: Singles, pushes: Singles, factors: Floats) -> None:
    """Apply accumulated updates to L, in place. With pulls P and pushes Q as rows,

        L ← (I + PᵀP)⁻¹ (I + QᵀQ) L        (I + PᵀP)⁻¹ = I - Pᵀ (I + PPᵀ)⁻¹ P   (Woodbury 1950)

    To first order that is the product of the steps. Both factors are positive definite, so no
    number of steps in one direction can overshoot zero. `factors` bring L's columns near 1.
    """
    wide.scale_columns(components, factors, scaled := np.empty(components.shape, np.float32))
    # Transposed, the arrays are in BLAS's order. NumPy could add no product in place.
    before, change = scaled.T, np.zeros(components.shape, np.float32).T
    if len(pushes):
        along = blas.sgemm(1, before, pushes.T)
        blas.sgemm(1, along, pushes.T, 0, change, trans_b=True, overwrite_c=True)
        before += change
    if len(pulls):
        gram = blas.ssyrk(1, pulls.T, 1, np.eye(len(pulls), dtype=np.float32), trans=True)
        roots = blas.strsm(1, lapack.spotrf(gram)[0], pulls.T, side=1)
        along = blas.sgemm(1, before, roots)
        blas.sgemm(-1, along, roots, 1, change, trans_b=True, overwrite_c=True)
    wide.add_scaled(components, change.T, 1 / factors)


def cut_to_singles(components: Floats) -> None:
    """Drop the digits that single precision lacks, so that the map takes half the room in files."""
    bits = components.view(np.int64)
    bits &= _SINGLE_BITS
