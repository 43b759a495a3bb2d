"""Exact neighbours within and across classes, a tile of distances at a time.

Points come sorted by class, and rows are named by their place in that order.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamdml.batch.evidence import NONE, Partition, Rows
from streamdml.compiled.search import sift
from streamdml.values import Floats

_TILE_ROWS, _TILE_COLUMNS = 256, 1024


def nearest_own(Z: Floats, classes: Partition, count: int) -> Rows:
    """Return each row's nearest others of its class, in order, padded with `NONE`."""
    found = np.full((len(Z), count), NONE, np.int32)
    for part in classes.slices():
        if (size := part.stop - part.start) > 1:
            itself = np.arange(size)[:, None] + [0, 1]
            near = np.vstack([beyond for _, beyond in _search(Z[part], itself, count)])
            found[part] = np.where(near == NONE, NONE, near + part.start)
    return found


def nearest_rivals(Z: Floats, classes: Partition, count: int) -> Rows:
    """Return each row's nearest rows of other classes, in order, padded with `NONE`."""
    return np.vstack([beyond for _, beyond in _search(Z, classes.ranges, count)])


def rivals_within(
    Z: Floats, classes: Partition, radii: Floats, most: int, spare: int, reach: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the pairs (i, l) across classes with a squared distance under `radii[i]`.

    A row has at most `most`. Then return the pairs of each row with its `spare` next nearest, up to
    `reach` times the radius. A pair is the number `i · len(Z) + l`.
    """
    found: tuple[list[NDArray[np.int64]], ...] = [], []
    tiles = _search(Z, classes.ranges, spare, radii, radii * reach, most)
    for start, tile in zip(range(0, len(Z), _TILE_ROWS), tiles, strict=True):
        for pairs, rivals in zip(found, tile, strict=True):
            rows, places = np.nonzero(rivals != NONE)
            pairs.append((start + rows) * len(Z) + rivals[rows, places])
    return np.concatenate(found[0]), np.concatenate(found[1])


def _search(
    Z: Floats,
    skipped: NDArray[np.int64],
    count: int,
    radii: Floats | float = -np.inf,
    limits: Floats | float = np.inf,
    most: int = 0,
) -> Iterator[tuple[Rows, Rows]]:
    """Yield `sift`'s two lists for each block of rows."""
    # One product in single precision gives ‖z_l‖² - 2 z_i·z_l, the distance less a row's constant.
    centred = Z - Z.mean(axis=0)
    unit = np.abs(centred).max() or 1.0
    centred /= unit
    norms = np.einsum("ij,ij->i", centred, centred)
    left = np.column_stack([centred, np.ones(len(Z))]).astype(np.float32)
    right = np.column_stack([-2 * centred, norms]).astype(np.float32)
    inner, outer = ((bound / unit**2 - norms).astype(np.float32) for bound in (radii, limits))
    for start in range(0, len(Z), _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        size = len(left[rows])
        inside, counts = np.full((size, most), NONE, np.int32), np.zeros(size, np.int64)
        beyond = np.full((size, count), NONE, np.int32)
        scores = np.repeat(outer[rows, None], count, axis=1)
        all_skip_from, all_skip_to = skipped[rows, 0].max(), skipped[rows, 1].min()
        for first in range(0, len(Z), _TILE_COLUMNS):
            if not all_skip_from <= first <= all_skip_to - _TILE_COLUMNS:
                tile = left[rows] @ right[first : first + _TILE_COLUMNS].T
                sift(tile, first, skipped[rows], inner[rows], inside, counts, beyond, scores)
        yield inside[:, : counts.max()], beyond
