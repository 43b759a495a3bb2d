"""A wide map's block of steps, and the mapping of its rows: see `compiled.wide`."""

import numpy as np
from scipy.linalg import blas, lapack

from streamdml.compiled import wide
from streamdml.compiled.layout import (
    MOST_WAITING,
    Arrays,
    Column,
    Floats,
    Scalar,
    Singles,
    aligned_zeros,
    stored_rows,
)

STEP_EVERY = 128  # events, at most
COUNTS = [Scalar.PULLS, Scalar.PUSHES]
_SINGLE_BITS = ~np.int64((1 << 29) - 1)  # of a double: those that a single has too


def waiting(arrays: Arrays) -> tuple[Singles, Singles]:
    """Return the pulls and the pushes that wait."""
    pulls, pushes = map(int, arrays.scalars[COUNTS])
    steps = arrays.wide[len(arrays.components) :]
    return steps[:pulls], steps[MOST_WAITING : MOST_WAITING + pushes]


def has_waiting(arrays: Arrays) -> bool:
    return bool(arrays.scalars[Scalar.PULLS] or arrays.scalars[Scalar.PUSHES])


def take_steps(arrays: Arrays, components: Floats) -> None:
    """Apply the waiting steps to `components`, in place. With pulls P and pushes Q as rows,

        L ← (I + PᵀP)⁻¹ (I + QᵀQ) L        (I + PᵀP)⁻¹ = I - Pᵀ (I + PPᵀ)⁻¹ P   (Woodbury 1950)

    To first order that is the product of the steps. Both factors are positive definite, so no
    number of steps in one direction can overshoot zero.
    """
    pulls, pushes = waiting(arrays)
    factors = _factors(arrays)
    # Transposed, the arrays are in BLAS's order. NumPy could add no product in place.
    before, change = scaled(components, factors).T, np.zeros(components.shape, np.float32).T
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


def scaled(components: Floats, factors: Floats) -> Singles:
    """Return `components · diag(factors)` in single precision."""
    out = np.empty(components.shape, np.float32)
    wide.scale_columns(components, factors, out)
    return out


def single_map(arrays: Arrays, components: Floats) -> Singles:
    """Return `components` as they would map the scaled features into this window."""
    return scaled(components, _factors(arrays))


def remap(arrays: Arrays) -> None:
    """Bring the map in single precision up to date, and the window with it."""
    if len(arrays.raw):
        matrix, columns = arrays.wide[: len(arrays.components)], arrays.columns
        wide.scale_columns(arrays.components, _factors(arrays), matrix)
        center, scale = columns[Column.CENTER], columns[Column.SCALE]
        map_rows(matrix, arrays.raw[: stored_rows(arrays)], center, scale, arrays.mapped)
    arrays.work.cached_at[0] = -1


def map_rows(matrix: Singles, raw: Floats, center: Floats, scale: Floats, mapped: Singles) -> None:
    room = aligned_zeros((2, wide.MAPPED_TOGETHER, len(matrix)), np.float32)
    wide.remap(matrix, np.ascontiguousarray(raw), center, scale, room, mapped)


def _factors(arrays: Arrays) -> Floats:
    factors: Floats = arrays.scalars[Scalar.WINDOW_SCALE] * arrays.columns[Column.SCALE]
    return factors
