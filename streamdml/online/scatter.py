"""RCA's scatter matrices, and the map that they give."""

import numpy as np

from streamdml.compiled.layout import Floats
from streamdml.online.linalg import lengths

_SKETCH_ROWS = 256


def kept_rows(rank: int, width: int) -> int:
    """A scatter is held as rows R with `S = RᵀR`. With a row for each feature it is exact."""
    return min(width, max(_SKETCH_ROWS, 2 * rank))


def fold(
    scatters: Floats, pending: Floats, scale: Floats, rows: int
) -> tuple[Floats, Floats | None]:
    """Add `pending` rows to the within and, if it is there, the total scatter.

    Beyond `rows` features, both are cut down to the leading directions of the total scatter of
    the features over `scale`. Return the new scatters, and those directions if they were cut.
    """
    stacked = np.concatenate([scatters, pending], axis=1)
    if rows == len(scale):
        return np.ascontiguousarray(np.linalg.qr(stacked, mode="r")), None
    stacked /= scale
    # The small Gram matrix has the same leading directions, at a fraction of an SVD's cost.
    mixtures = np.linalg.eigh(stacked[1] @ stacked[1].T).eigenvectors[:, -rows:]
    basis = np.linalg.qr(stacked[1].T @ mixtures[:, ::-1]).Q.T
    return np.linalg.qr(stacked @ basis.T, mode="r") @ basis * scale, basis


def whitening(within: Floats, ridge: Floats) -> Floats:
    """Return L with `LᵀL = (withinᵀ within + diag(ridge²))⁻¹`.

    Of all such L this one turns the features least, so it changes smoothly with the data.
    """
    spread = np.hypot(lengths(within), ridge)
    scaled = within / spread
    values, vectors = np.linalg.eigh(scaled.T @ scaled + np.diag((ridge / spread) ** 2))
    components: Floats = (vectors / np.sqrt(np.maximum(values, 1e-14))) @ vectors.T / spread
    return components


def most_telling(components: Floats, total: Floats, rank: int) -> Floats:
    """Keep the `rank` whitened directions with the most total variance."""
    mapped = total @ components.T
    mapped /= np.abs(mapped).max() or 1.0
    directions = np.linalg.eigh(mapped.T @ mapped).eigenvectors[:, -rank:]
    kept: Floats = directions.T @ components
    return kept
