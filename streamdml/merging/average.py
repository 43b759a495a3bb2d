"""Averages of metrics, and of what is known of each feature."""

from collections.abc import Sequence

import numpy as np

from streamdml.compiled.layout import Column
from streamdml.features import Features
from streamdml.merging.share import Share
from streamdml.utils.linalg import lengths, rotation
from streamdml.validation.values import Floats


def mean_map(maps: Sequence[Floats], weights: Sequence[float], scales: Floats, rank: int) -> Floats:
    """Return L with `LᵀL = Σ w MᵢSᵢ⁻² · S²`, or the nearest to that with `rank` rows.

    M is averaged, and never L, which is fixed only up to a rotation. Sᵢ is a metric's size on
    features of these `scales` and S their geometric mean, so that no metric counts for its unit.
    """
    shares = np.array(weights) / np.sum(weights)
    sizes = np.array([lengths((L * scales).reshape(-1, 1))[0] for L in maps])
    sizes[sizes == 0] = sizes.max() or 1.0
    parts = np.sqrt(shares) * np.exp(shares @ np.log(sizes)) / sizes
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
    turned: Floats = rotation(leading * scales, first * scales) @ leading
    return turned


def pooled_columns(shares: Sequence[Share], features: Features, *, exact: bool) -> Floats:
    """Pool the features' moments (Chan, Golub and LeVeque 1979).

    Unless `exact`, the shares may have taken back earlier poolings, and so their counts overlap.
    """
    each = np.array([share.table("columns", features) for share in shares])
    fullest = np.argmax(each[:, Column.MOVES], axis=0)
    pooled: Floats = np.ascontiguousarray(each[fullest, :, np.arange(features.width)].T)
    says = np.array([[share.weight] for share in shares])
    for count, mean, variance in (
        (Column.COUNT, Column.MEAN, Column.VARIANCE),
        (Column.MOVES, Column.MOVE_MEAN, Column.MOVE_VARIANCE),
    ):
        weights = each[:, count] * (1 if exact else says)
        weights = weights / np.maximum(weights.sum(axis=0), 1e-300)
        offsets = each[:, mean] - pooled[mean]  # From one of them, so that a constant stays exact.
        shift = (weights * offsets).sum(axis=0)
        pooled[mean] += shift
        pooled[variance] = (weights * (each[:, variance] + np.square(offsets - shift))).sum(axis=0)
        pooled[count] = each[:, count].sum(axis=0) if exact else each[:, count].max(axis=0)
    pooled[Column.ACTIVE] = each[:, Column.ACTIVE].max(axis=0)
    return pooled
