"""The weighted mean of several metrics."""

from collections.abc import Sequence

import numpy as np

from streamdml.base.linalg import lengths, rotation
from streamdml.base.validation.values import Floats


def mean_map(maps: Sequence[Floats], weights: Sequence[float], scales: Floats, rank: int) -> Floats:
    """Return L with `LᵀL = Σ w MᵢSᵢ⁻² · S²`, or the nearest to that with `rank` rows.

    M is averaged, and never L, which is fixed only up to a rotation. Sᵢ is a metric's size on
    features of these `scales` and S their geometric mean, so that no metric counts for its unit.
    """
    fractions = np.array(weights) / np.sum(weights)
    sizes = np.array([lengths((L * scales).reshape(-1, 1))[0] for L in maps])
    sizes[sizes == 0] = sizes.max() or 1.0
    parts = np.sqrt(fractions) * np.exp(fractions @ np.log(sizes)) / sizes
    stack = np.vstack([part * L for part, L in zip(parts, maps, strict=True)])
    width = stack.shape[1]
    if rank == width:
        # The symmetric root, on features of equal weight, changes smoothly with the metric.
        spread = lengths(stack)
        stack /= np.where(spread > 0, spread, 1)
        values, vectors = np.linalg.eigh(stack.T @ stack)
        root: Floats = vectors * np.sqrt(np.maximum(values, 1e-14)) @ vectors.T * spread
        return root
    stack = np.pad(stack, [(0, max(rank - len(stack), 0)), (0, 0)])
    scaled = stack * scales / sizes.max()
    leading = np.linalg.eigh(scaled @ scaled.T).eigenvectors[:, -rank:].T @ stack
    first = np.pad(maps[0][:rank], [(0, max(rank - len(maps[0]), 0)), (0, 0)])
    rotated: Floats = rotation(leading * scales, first * scales) @ leading
    return rotated
