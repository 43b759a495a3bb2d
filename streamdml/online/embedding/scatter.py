"""RCA's scatter matrices, and the map that they give."""

import numpy as np

from streamdml.base.linalg import lengths
from streamdml.compiled.layout import Floats

_SKETCH_ROWS = 256


def kept_rows(rank: int, width: int) -> int:
    """Return the number of rows R in which a scatter `S = RᵀR` is held.

    With a row for each feature it is exact.
    """
    return min(width, max(_SKETCH_ROWS, 2 * rank))


def fold(
    scatters: Floats, pending: Floats, scale: Floats, rank: int
) -> tuple[Floats, Floats | None]:
    """Add `pending` rows to the within and, if it is there, the total scatter.

    With more features than rows, both are cut down to the leading directions of the total one, on
    features over `scale`. Return the new scatters, and those directions if they were cut.
    """
    rows = scatters.shape[1]
    stacked = np.concatenate([scatters, pending], axis=1)
    stacked = stacked[:, stacked.any(axis=(0, 2))]  # Early on, most rows are still empty.
    if rows == len(scale):
        basis, factors = None, _compressed(stacked)
    else:
        stacked /= scale
        # The small Gram matrix has the same leading directions, at a fraction of an SVD's cost.
        mixtures = np.linalg.eigh(stacked[1] @ stacked[1].T).eigenvectors[:, ::-1][:, :rows]
        # Spare directions make up the rank while there are few rows.
        spare = np.eye(len(scale), max(rank - mixtures.shape[1], 0))
        basis = np.linalg.qr(np.hstack([stacked[1].T @ mixtures, spare])).Q.T
        factors = _compressed(stacked @ basis.T) @ basis * scale
    folded = np.zeros(scatters.shape)
    folded[:, : factors.shape[1]] = factors
    return folded, basis


def _compressed(factors: Floats) -> Floats:
    """Return the same scatters with no more rows than columns."""
    return np.asarray(np.linalg.qr(factors, mode="r"))


def whitening(within: Floats, ridge: Floats) -> Floats:
    """Return L with `LᵀL = (withinᵀ within + diag(ridge²))⁻¹`.

    With `B = within / ridge` and `BBᵀ = Q Λ Qᵀ`, the symmetric root, which changes smoothly with
    the data, is `(I + BᵀB)^-½ = I - BᵀQ diag(1 / (1 + λ + √(1 + λ))) QᵀB`.
    """
    ridge = np.maximum(ridge, 1e-5 * lengths(within))  # or rounding would swamp the small λ
    scaled = within[within.any(axis=1)] / ridge
    values, vectors = np.linalg.eigh(scaled @ scaled.T)
    rotated, grown = vectors.T @ scaled, 1 + np.maximum(values, 0)
    shrunk = rotated.T / (grown + np.sqrt(grown)) @ rotated
    components: Floats = (np.eye(len(ridge)) - shrunk) / ridge
    return components


def leading_components(components: Floats, total: Floats, rank: int) -> Floats:
    """Keep the `rank` whitened directions with the most total variance."""
    mapped = total @ components.T
    mapped /= np.abs(mapped).max() or 1.0
    directions = np.linalg.eigh(mapped.T @ mapped).eigenvectors[:, -rank:]
    kept: Floats = directions.T @ components
    return kept
