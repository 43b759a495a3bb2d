"""The window of recent labelled rows: storing, searching and voting.

A point comes as the bytes of its doubles, which Python makes far sooner than an array.
"""

import math

import numpy as np

from streamdml.compiled import lanes, selection, wide
from streamdml.compiled.jit import exact, inlined, query
from streamdml.compiled.layout import (
    TILE,
    Arrays,
    Column,
    Floats,
    Scalar,
    Singles,
    Slots,
    Vote,
    is_single,
    stored_rows,
    whole_tiles,
)
from streamdml.compiled.mapping import image, window_scaled
from streamdml.compiled.selection import ABSENT
from streamdml.compiled.tracking import measure_labeled_pair


@inlined
def take(arrays: Arrays, packed: bytes) -> None:
    """Make this the point in `work`. Its cached distances stand if it is the same as before."""
    work, is_same = arrays.work, True
    for j in range(len(work.point)):
        value = lanes.unpack(packed, j)
        is_same &= value == work.point[j]
        work.point[j] = value
    if not is_same:
        work.cached_at[0] = -1


@exact
def locate(arrays: Arrays) -> None:
    """Map the point as the window's rows are mapped, unless that is cached."""
    work = arrays.work
    if work.cached_at[0] == arrays.scalars[Scalar.CLOCK]:
        return
    if is_single(arrays):
        matrix, columns = arrays.wide[: len(work.located)], arrays.columns
        center, scale = columns[Column.CENTER], columns[Column.SCALE]
        wide.locate(matrix, work.point, center, scale, work.single_terms[0], work.located)
    else:
        image(arrays, work.point, work.images[0])
        for r in range(len(work.located)):
            work.located[r] = window_scaled(arrays, work.images[0, r])


@exact
def cache_distances(arrays: Arrays) -> None:
    """Measure from the point to each row. A row that is predicted and then learned pays once."""
    work, z = arrays.work, arrays.work.located
    if work.cached_at[0] == arrays.scalars[Scalar.CLOCK]:
        return
    locate(arrays)
    rounding = rounding_error(z)
    for tile in range(whole_tiles(stored_rows(arrays))):
        total = lanes.zeros(z, TILE)
        for r in range(len(z)):
            gaps = lanes.load(arrays.mapped, (tile * len(z) + r) * TILE, TILE) - z[r]
            total = lanes.add_product(total, gaps, gaps)
        lanes.store(work.distances, tile * TILE, lanes.where(~(total < rounding), total, rounding))
    work.cached_at[0] = arrays.scalars[Scalar.CLOCK]


@exact
def rounding_error(z: Singles) -> np.float32:
    """Return the squared distance that all copies of a point get, so that they vote equally."""
    rounding = np.float32(0)
    for coordinate in z:
        rounding += np.float32(1e-10) * coordinate * coordinate
    return rounding


@inlined
def find_nearest(arrays: Arrays, wanted: int) -> int:
    """Write the slots of the least distances in `work`, and return how many there are."""
    work, rows = arrays.work, stored_rows(arrays)
    tiles = whole_tiles(rows)
    for tile in range(tiles):
        keys = lanes.bits(lanes.load(work.distances, tile * TILE, TILE))
        keys = lanes.where(selection.within(tile, rows), keys, ABSENT)
        selection.put(work.keys[0], tiles, tile, keys)
    return selection.draw(work.keys[0], tiles, work.slots, 0, wanted)


@inlined
def find_nearest_by_class(arrays: Arrays, label: int, wanted: int) -> tuple[int, int]:
    """Write the nearest slots with `label`, then those without. Return where each kind ends."""
    work, rows = arrays.work, stored_rows(arrays)
    tiles = whole_tiles(rows)
    rounding = rounding_error(work.located)  # A duplicate's difference points nowhere.
    for tile in range(tiles):
        squared = lanes.load(work.distances, tile * TILE, TILE)
        counts = selection.within(tile, rows) & (squared > rounding) & (squared < np.inf)
        keys = lanes.where(counts, lanes.bits(squared), ABSENT)
        labels = lanes.load(arrays.votes[Vote.LABEL], tile * TILE, TILE)
        agrees = labels == label
        selection.put(work.keys[0], tiles, tile, lanes.where(agrees, keys, ABSENT))
        selection.put(work.keys[1], tiles, tile, lanes.where(~agrees, keys, ABSENT))
    near = selection.draw(work.keys[0], tiles, work.slots, 0, wanted)
    return near, selection.draw(work.keys[1], tiles, work.slots, near, wanted)


@inlined
def store(arrays: Arrays, label: float, weight: float) -> None:
    """Put the located point in the place of the oldest row."""
    _measure_random_pair(arrays, label)
    work, slot = arrays.work, int(arrays.scalars[Scalar.ROWS]) % len(arrays.raw)
    for j in range(len(work.point)):
        arrays.raw[slot, j] = work.point[j]
    tile, lane = divmod(slot, TILE)
    for r in range(len(work.located)):
        arrays.mapped[tile, r, lane] = work.located[r]
    arrays.votes[Vote.LABEL, slot] = label
    arrays.votes[Vote.WEIGHT, slot] = weight
    arrays.scalars[Scalar.ROWS] += 1


@inlined
def _measure_random_pair(arrays: Arrays, label: float) -> None:
    """Add a typical pair to the distance statistics: the new row with any stored one."""
    if stored_rows(arrays):
        # A hash of the clock needs no generator, and replays exactly.
        mixed = np.uint64(arrays.scalars[Scalar.CLOCK] + arrays.scalars[Scalar.SEED])
        for _ in range(2):
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        slot = int(np.int64(mixed >> np.uint64(32))) % stored_rows(arrays)
        (tile, lane), z, squared = divmod(slot, TILE), arrays.work.located, 0.0
        unscale = 1 / arrays.scalars[Scalar.WINDOW_SCALE]
        for r in range(len(z)):
            squared += (unscale * (z[r] - arrays.mapped[tile, r, lane])) ** 2
        measure_labeled_pair(arrays, arrays.votes[Vote.LABEL, slot] == label, squared)


@inlined
def knn_query(arrays: Arrays, packed: bytes, wanted: int) -> int:
    """Find a point's nearest rows, and return how many there are."""
    take(arrays, packed)
    cache_distances(arrays)
    return find_nearest(arrays, wanted)


@query
def neighbors(arrays: Arrays, packed: bytes, out: Slots) -> None:
    """Write the nearest slots into `out`, which must be no longer than the window."""
    for place in range(knn_query(arrays, packed, len(out))):
        out[place] = arrays.work.slots[place]


@query
def predict(arrays: Arrays, packed: bytes, wanted: int) -> int:
    return winner(arrays, knn_query(arrays, packed, wanted))


@query
def vote_shares(arrays: Arrays, packed: bytes, wanted: int, out: Floats) -> None:
    """Write each label's share of the votes into `out`, which starts as zeros."""
    _write_shares(arrays, knn_query(arrays, packed, wanted), out)


@inlined
def _write_shares(arrays: Arrays, voters: int, out: Floats) -> None:
    total = 0.0
    for slot in arrays.work.slots[:voters]:
        out[int(arrays.votes[Vote.LABEL, slot])] += vote(arrays, slot)
    for label in range(len(out)):
        total += out[label]
    for label in range(len(out)):
        out[label] = out[label] / total if total else 1 / len(out)


@inlined
def vote(arrays: Arrays, slot: int) -> float:
    """Return a row's weight over its distance, as in River. A duplicate outvotes all others."""
    distance = math.sqrt(min(arrays.work.distances[slot], 1e38)) + 1e-20
    return float(max(arrays.votes[Vote.WEIGHT, slot] / distance, 1e-300))


@inlined
def winner(arrays: Arrays, voters: int) -> int:
    """Return the label with the most votes: of equals, the one that was seen first."""
    labels, slots = arrays.votes[Vote.LABEL], arrays.work.slots[:voters]
    best, most = -1.0, -1.0
    for candidate in slots:
        label, total = labels[candidate], 0.0
        if label != best:
            for slot in slots:
                if labels[slot] == label:
                    total += vote(arrays, slot)
            if total > most or (total == most and label < best):
                best, most = label, total
    return int(max(best, 0))


@query
def vote_on_rows(
    arrays: Arrays, packed: bytes, wanted: int, winners: Slots, shares: Floats
) -> None:
    """Write each of many points' winner and, if `shares` has columns, its `vote_shares`."""
    point = arrays.work.point
    for row in range(len(winners)):
        for j in range(len(point)):
            point[j] = lanes.unpack(packed, row * len(point) + j)
        arrays.work.cached_at[0] = -1
        cache_distances(arrays)
        voters = find_nearest(arrays, wanted)
        winners[row] = winner(arrays, voters)
        if shares.shape[1]:
            _write_shares(arrays, voters, shares[row])
