"""Exact neighbours within and across classes, a tile of distances at a time.

Points come sorted by class, and rows are named by their place in that order.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamdml.batch import threads
from streamdml.batch.evidence import NONE, Partition, Rows
from streamdml.batch.threads import Result
from streamdml.compiled.search import sift
from streamdml.values import Floats

_TILE_ROWS, _TILE_COLUMNS = 256, 1024


def nearest_own(Z: Floats, classes: Partition, count: int) -> Rows:
    """Return each row's nearest others of its class, in order, padded with `NONE`."""
    found = np.full((len(Z), count), NONE, np.int32)

    def within(part: slice) -> None:
        if (size := part.stop - part.start) > 1:
            itself = np.arange(size)[:, None] + [0, 1]
            near = np.vstack(_search(Z[part], itself, count, _beyond))
            found[part] = np.where(near == NONE, NONE, near + part.start)

    parts = list(classes.slices())
    # A large class shares out its own blocks.
    threads.each(within, [part for part in parts if part.stop - part.start <= _TILE_COLUMNS])
    for part in parts:
        if part.stop - part.start > _TILE_COLUMNS:
            within(part)
    return found


def nearest_rivals(Z: Floats, classes: Partition, count: int) -> Rows:
    """Return each row's nearest rows of other classes, in order, padded with `NONE`."""
    return np.vstack(_search(Z, classes.ranges, count, _beyond))


def rivals_within(
    Z: Floats, classes: Partition, radii: Floats, most: int, spare: int, reach: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the pairs (i, l) across classes with a squared distance under `radii[i]`.

    A row has at most `most`. Then return the pairs of each row with its `spare` next nearest, up to
    `reach` times the radius. A pair is the number `i · len(Z) + l`.
    """

    def numbered(start: int, rivals: Rows) -> NDArray[np.int64]:
        rows, places = np.nonzero(rivals != NONE)
        return (start + rows) * len(Z) + rivals[rows, places]

    def both(start: int, inside: Rows, beyond: Rows) -> tuple[NDArray[np.int64], ...]:
        return numbered(start, inside), numbered(start, beyond)

    found = _search(Z, classes.ranges, spare, both, radii, radii * reach, most)
    inside, beyond = map(np.concatenate, zip(*found, strict=True))
    return inside, beyond


def _beyond(start: int, inside: Rows, beyond: Rows) -> Rows:
    return beyond


def _search(
    Z: Floats,
    skipped: NDArray[np.int64],
    count: int,
    finish: Callable[[int, Rows, Rows], Result],
    radii: Floats | float = -np.inf,
    limits: Floats | float = np.inf,
    most: int = 0,
) -> list[Result]:
    """For each block of rows, `finish` gets the first row's number and `sift`'s two lists."""
    # One product in single precision gives ‖z_l‖² - 2 z_i·z_l, the distance less a row's constant.
    centred = Z - Z.mean(axis=0)
    unit = np.abs(centred).max() or 1.0
    centred /= unit
    norms = np.einsum("ij,ij->i", centred, centred)
    left = np.column_stack([centred, np.ones(len(Z))]).astype(np.float32)
    right = np.column_stack([-2 * centred, norms]).astype(np.float32)
    inner, outer = ((bound / unit**2 - norms).astype(np.float32) for bound in (radii, limits))

    def block(start: int) -> Result:
        rows = slice(start, start + _TILE_ROWS)
        size = len(left[rows])
        inside, counts = np.empty((size, most), np.int32), np.zeros(size, np.int64)
        beyond = np.full((size, count), NONE, np.int32)
        scores = np.repeat(outer[rows, None], count, axis=1)
        all_skip_from, all_skip_to = skipped[rows, 0].max(), skipped[rows, 1].min()
        for first in range(0, len(Z), _TILE_COLUMNS):
            if not all_skip_from <= first <= all_skip_to - _TILE_COLUMNS:
                tile = left[rows] @ right[first : first + _TILE_COLUMNS].T
                sift(tile, first, skipped[rows], inner[rows], inside, counts, beyond, scores)
        is_filled = np.arange(counts.max()) < counts[:, None]
        return finish(start, np.where(is_filled, inside[:, : counts.max()], NONE), beyond)

    return threads.each(block, range(0, len(Z), _TILE_ROWS))
