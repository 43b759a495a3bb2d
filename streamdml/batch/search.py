"""Exact neighbour search within and across classes, a tile of distances at a time.

Points come sorted by class, and rows are named by their place in that order.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamdml.base.validation.values import Floats
from streamdml.batch import threads
from streamdml.batch.evidence import NONE, Partition, Rows
from streamdml.batch.threads import Result
from streamdml.compiled.layout import TILE, aligned_zeros, whole_tiles
from streamdml.compiled.search import SHIFTED_TOGETHER, sift

_BLOCK_ROWS = 240
_LARGE_CLASS = 1024


def nearest(Z: Floats, count: int) -> Rows:
    """Return each row's nearest others, in order, padded with `NONE`."""
    itself = np.column_stack([np.arange(len(Z)), np.arange(1, len(Z) + 1)])
    return np.vstack(_search(Z, itself, count, _beyond))


def nearest_own(Z: Floats, classes: Partition, count: int) -> Rows:
    """Return each row's nearest others of its class, in order, padded with `NONE`."""
    found = np.full((len(Z), count), NONE, np.int32)

    def within(part: slice) -> None:
        if part.stop - part.start > 1:
            near = nearest(Z[part], count)
            found[part] = np.where(near == NONE, NONE, near + part.start)

    parts = list(classes.slices())
    # A large class spreads its own blocks over the threads.
    threads.each(within, [part for part in parts if part.stop - part.start <= _LARGE_CLASS])
    for part in parts:
        if part.stop - part.start > _LARGE_CLASS:
            within(part)
    return found


def nearest_negatives(Z: Floats, classes: Partition, count: int) -> Rows:
    """Return each row's nearest rows of other classes, in order, padded with `NONE`."""
    return np.vstack(_search(Z, classes.ranges, count, _beyond))


def negatives_within(
    Z: Floats, classes: Partition, radii: Floats, most: int, spare: int, reach: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the pairs (i, l) across classes with a squared distance under `radii[i]`.

    A row has at most `most`. Then return the pairs of each row with its `spare` next nearest, up to
    `reach` times the radius. A pair is the number `i · len(Z) + l`.
    """

    def numbered(start: int, negatives: Rows) -> NDArray[np.int64]:
        rows, places = np.nonzero(negatives != NONE)
        return (start + rows) * len(Z) + negatives[rows, places]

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
    """Search in blocks of rows, and return what `finish` returns for each block.

    `finish` gets the number of the block's first row, and `sift`'s two lists.
    """
    # One product in single precision gives ‖z_l‖² - 2 z_i·z_l, the distance less a row's constant.
    centred = Z - Z.mean(axis=0)
    unit = max(centred.max(), -centred.min()) or 1.0
    centred /= unit
    norms = np.einsum("ij,ij->i", centred, centred)
    inner, outer = ((bound / unit**2 - norms).astype(np.float32) for bound in (radii, limits))
    width, tile_count = Z.shape[1] + 1, whole_tiles(len(Z))
    points = np.zeros((TILE * tile_count, width), np.float32)
    points[: len(Z), :-1], points[: len(Z), -1], points[len(Z) :, -1] = centred, norms, np.inf
    tiles = aligned_zeros((tile_count, width, TILE), np.float32)
    tiles[:] = points.reshape(tile_count, TILE, width).transpose(0, 2, 1)
    room = 1 + count + -count % SHIFTED_TOGETHER

    # A small class is one block, as threads that each have a class would otherwise wait on the GIL.
    size = len(Z) if len(Z) <= _LARGE_CLASS else _BLOCK_ROWS

    def block(start: int) -> Result:
        rows = slice(start, min(start + size, len(Z)))
        factors = -2 * points[rows]
        factors[:, -1] = 1
        inside, counts = np.empty((len(factors), most), np.int32), np.zeros(len(factors), np.int64)
        beyond = np.full((len(factors), room), NONE, np.int32)
        scores = np.repeat(outer[rows, None], room, axis=1)
        scores[:, 0] = -np.inf
        sift(factors, tiles, skipped[rows], inner[rows], inside, counts, beyond, scores, count)
        is_filled = np.arange(counts.max()) < counts[:, None]
        inside = np.where(is_filled, inside[:, : counts.max()], NONE)
        return finish(start, inside, beyond[:, 1 : count + 1])

    return threads.each(block, range(0, len(Z), size))
