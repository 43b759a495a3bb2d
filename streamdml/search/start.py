"""The map that a ranker's candidate starts from."""

import numpy as np

from streamdml.base.validation.values import Floats

_UNEQUAL = 2.5  # Features whose spreads are nearer than this to the median keep their scale.
_IDLE = 1e-4  # of the median spread. Below it, a feature holds only rounding error.


def starting_map(
    points: Floats, champion: Floats | None, rank: int, random: np.random.Generator
) -> Floats:
    """Return the champion, or else a map to even scales. At low rank, its principal axes."""
    scales = _evening_scales(points) if champion is None else np.ones(points.shape[1])
    if rank == (len(scales) if champion is None else len(champion)):
        return np.diag(scales) if champion is None else champion
    points = points * scales if champion is None else points @ champion.T
    points -= np.median(points, axis=0)
    # The noise gives directions where the points have too few.
    axes = random.normal(size=(points.shape[1], rank))
    largest = np.abs(points).max() or 1.0
    for _ in range(8):
        moved = points.T @ (points @ axes / largest**2)
        axes = np.linalg.qr(moved + 1e-9 * axes).Q
    reduced: Floats = axes.T * scales if champion is None else axes.T @ champion
    return reduced


def _evening_scales(points: Floats) -> Floats:
    """Return factors that bring unusually wide or narrow features to the median spread."""
    spreads = np.ptp(np.quantile(points, [0.01, 0.99], axis=0, method="nearest"), axis=0)
    if not spreads.any():
        return np.ones(len(spreads))
    ratios = spreads / np.quantile(spreads[spreads > 0], 0.5, method="lower")
    is_uneven = (ratios > _UNEQUAL) | ((ratios < 1 / _UNEQUAL) & (ratios > _IDLE))
    return 1 / np.where(is_uneven, ratios, 1.0)
