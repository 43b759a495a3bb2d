"""Picking near rows out of many distances."""

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled import lanes
from streamdml.compiled.jit import inlined, kernel
from streamdml.compiled.lanes import add_product
from streamdml.compiled.layout import PLACES, TILE, Keys, Singles, Slots

SHIFTED_TOGETHER = 16


@kernel
def sift(
    rows: Singles,
    tiles: Singles,
    skipped: Slots,
    radius: Singles,
    inside: Keys,
    inside_counts: Slots,
    beyond: Keys,
    beyond_scores: Singles,
    wanted: int,
) -> None:
    """Score each row against each column of `tiles`, (T, d, TILE), but for its `skipped` range.

    A score is their dot product. Columns under a row's `radius` are added to `inside` while there
    is room. Of the others, `beyond[:, 1:]` keeps the `wanted` lowest in order, if they are under
    what `beyond_scores` began with. Scores stay in registers, three rows at a time.
    """
    (count, width), lines = rows.shape, np.empty((3, TILE), np.float32)
    limits = beyond_scores[:, wanted]
    for tile in range(len(tiles)):
        start = TILE * tile
        for i in range(0, count, 3):
            j, k = min(i + 1, count - 1), min(i + 2, count - 1)
            if skipped[k, 0] <= start and start + TILE <= skipped[i, 1]:  # The ranges ascend.
                continue
            a = b = c = lanes.zeros(tiles, TILE)
            for axis in range(width):
                columns = lanes.load(tiles, start * width + axis * TILE, TILE)
                a = add_product(a, columns, rows[np.uint64(i), axis])
                b = add_product(b, columns, rows[np.uint64(j), axis])
                c = add_product(c, columns, rows[np.uint64(k), axis])
            if lanes.first((a < limits[i]) | (b < limits[j]) | (c < limits[k])) == TILE:
                continue
            lanes.store(lines, 0, a)
            lanes.store(lines, TILE, b)
            lanes.store(lines, 2 * TILE, c)
            for row in range(i, k + 1):
                line, lane = lanes.load(lines, (row - i) * TILE, TILE), -1
                while True:
                    is_later = lanes.load(PLACES, 0, TILE) > lane
                    lane = lanes.first((line < limits[row]) & is_later)
                    if lane == TILE:
                        break
                    score, column = lines[row - i, lane], start + lane
                    if skipped[row, 0] <= column < skipped[row, 1]:
                        continue
                    if score >= radius[row]:
                        _insert(beyond, beyond_scores, row, column, score)
                    elif inside_counts[row] < inside.shape[1]:
                        inside[row, inside_counts[row]] = column
                        inside_counts[row] += 1


@inlined
def _insert(columns: Keys, scores: Singles, row: int, column: int, score: float) -> None:
    """Put a score in its place in the row, with no branch. The row starts with -inf."""
    start, stop = row * scores.shape[1], (row + 1) * scores.shape[1]
    for at in range(stop - SHIFTED_TOGETHER, start, -SHIFTED_TOGETHER):
        here = lanes.load(scores, at, SHIFTED_TOGETHER)
        before = lanes.load(scores, at - 1, SHIFTED_TOGETHER)
        stays, follows = ~(here > score), before > score
        lanes.store(scores, at, lanes.where(follows, before, lanes.where(stays, here, score)))
        kept = lanes.where(stays, lanes.load(columns, at, SHIFTED_TOGETHER), column)
        moved = lanes.load(columns, at - 1, SHIFTED_TOGETHER)
        lanes.store(columns, at, lanes.where(follows, moved, kept))


@kernel
def kth_least(values: NDArray[np.float32], k: int) -> np.float32:
    """Return the k-th least, from 1, of values that are not negative.

    They sort as their bits do, and a count vectorises, so bisection beats a partial sort.
    """
    bits, low, high = values.view(np.int32), np.int32(0), np.int32(2**31 - 1)
    while low < high:
        middle, count = np.int32(low + (high - low) // 2), np.int32(0)
        for i in range(len(bits)):
            count = np.int32(count + (bits[i] <= middle))
        if count < k:
            low = np.int32(middle + 1)
        else:
            high = middle
            if count == k:
                break
    found = np.zeros(1, np.int32)
    most = np.int32(0)
    for i in range(len(bits)):
        most = max(most, bits[i] if bits[i] <= high else np.int32(0))
    found[0] = most
    return found.view(np.float32)[0]  # type: ignore[no-any-return]


@kernel
def at_most(values: NDArray[np.float32], limit: np.float32) -> NDArray[np.int64]:
    """Return the places of the values that are no more than `limit`."""
    places, count = np.empty(len(values) + 1, np.int64), 0
    for i in range(len(values)):
        places[np.uint64(count)] = i  # Writing each one spares a branch that cannot be predicted.
        count += values[i] <= limit
    return places[:count]
