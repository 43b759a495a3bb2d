"""An index of labelled rows: storing them, mapping them, and finding the nearest to a point.

A point comes as the bytes of its doubles, which Python makes far sooner than an array. Rows are
mapped when they are next searched, and a tile rounds exactly as its rows would one by one. So the
mapped rows follow from the rest, and are never saved.
"""

import math

import numpy as np

from streamdml.compiled import lanes, selection
from streamdml.compiled.jit import entry, exact, exact_subroutine, inlined, query, subroutine
from streamdml.compiled.lanes import add_product
from streamdml.compiled.layout import (
    FARTHEST,
    TILE,
    Cache,
    Column,
    Count,
    Floats,
    IndexArrays,
    Row,
    Singles,
    Slots,
    whole_tiles,
)
from streamdml.compiled.moments import OUTLIER
from streamdml.compiled.selection import ABSENT

CENTER, SCALE = range(2)  # the rows of `units`
SCALED, MAPPED, SHORT = range(3)  # the rows of `point`
NEW, LOCATED, MEASURED, VOTED = range(4)  # the stages
POINT = len(Cache)  # where the last point begins in `cache`
_COUNTS = len(Count)
_FAR = 4.0  # in each coordinate, of which a usual one is 1
_FAR_SAY = 0.05  # what is left of a vote on the farthest point


@inlined
def window_rows(index: IndexArrays) -> int:
    return int(min(index.counts[Count.ROWS], index.counts[Count.WINDOW_SIZE]))


@inlined
def used_tiles(index: IndexArrays) -> int:
    """Return how many tiles have rows, of those that are mapped."""
    kept = index.counts[Count.MEMORY_ROWS]
    end = index.counts[Count.MEMORY_START] + kept if kept else window_rows(index)
    return min(whole_tiles(end), len(index.mapped))


# Storing


@exact
def _scaled(index: IndexArrays, j: int, x: float) -> float:
    value = (x - index.units[CENTER, j]) / index.units[SCALE, j]
    return 0.0 if np.isnan(value) else float(min(max(value, -FARTHEST), FARTHEST))


@entry
def store(
    index: IndexArrays,
    packed: bytes,
    target: float,
    weight: float,
    retention: int,
    error: float,
    moved_to: int,
    heaviest: float,
) -> None:
    """Put a row in the place of the window's oldest, which moves to a slot unless that is -1."""
    counts, rows, raw, scaled = index.counts, index.rows, index.raw, index.scaled
    slot = counts[Count.ROWS] % counts[Count.WINDOW_SIZE]
    counts[Count.ROWS] += 1
    counts[Count.MOVED_TO], counts[_COUNTS + slot // TILE] = moved_to, counts[Count.ROWS]
    if moved_to >= 0:
        kept = moved_to + 1 - counts[Count.MEMORY_START]
        counts[Count.MEMORY_ROWS] = max(counts[Count.MEMORY_ROWS], kept)
        counts[_COUNTS + moved_to // TILE] = counts[Count.ROWS]
        for j in range(raw.shape[1]):
            raw[moved_to, j] = raw[slot, j]
        _copy_lane(scaled, slot, moved_to)
        rows[Row.TARGET, moved_to] = rows[Row.TARGET, slot]
        rows[Row.WEIGHT, moved_to] = min(rows[Row.WEIGHT, slot], heaviest)
        rows[Row.ERROR, moved_to] = rows[Row.ERROR, slot]
    rows[Row.TARGET, slot], rows[Row.WEIGHT, slot], rows[Row.ERROR, slot] = target, weight, error
    rows[Row.RETENTION, slot], (tile, lane) = retention, divmod(slot, TILE)
    for j in range(raw.shape[1]):
        raw[slot, j] = lanes.unpack(packed, j)
        scaled[tile, j, lane] = _scaled(index, j, raw[slot, j])


@inlined
def _copy_lane(tiles: Singles, source: int, target: int) -> None:
    for j in range(tiles.shape[1]):
        tiles[target // TILE, j, target % TILE] = tiles[source // TILE, j, source % TILE]


@entry
def rescale(index: IndexArrays, end: int) -> None:
    """Fill `scaled` for the tiles that have slots before `end`."""
    for tile in range(whole_tiles(end)):
        for j in range(index.raw.shape[1]):
            for lane in range(TILE):
                index.scaled[tile, j, lane] = _scaled(index, j, index.raw[tile * TILE + lane, j])


# Mapping


@entry
def follow(index: IndexArrays, lagging: Floats, components: Floats, lag: float) -> None:
    """Search under L, and copy it into `lagging`, if it has moved by over a share `lag` of that.

    With a negative `lag` it always has. A diagonal L has one row.
    """
    scales, moved, size, unit = index.units[SCALE], 0.0, 0.0, 1e-300
    for r in range(len(components)):
        old, new = lagging[r], components[r]
        for j in range(len(new)):
            moved += ((new[j] - old[j]) * scales[j]) ** 2
            size += (old[j] * scales[j]) ** 2
    if lag >= 0 and moved <= lag * lag * size < math.inf:
        return
    for r in range(len(components)):
        for j in range(len(scales)):
            lagging[r, j] = components[r, j]
            unit = max(unit, abs(components[r, j]) * scales[j])
    size = 0.0
    for r in range(len(components)):
        for j in range(len(scales)):
            size += (components[r, j] * scales[j] / unit) ** 2 / len(components)
    _load_map(index, components, unit * math.sqrt(size or 1.0))  # A usual coordinate is then 1.


@exact
def _load_map(index: IndexArrays, components: Floats, unit: float) -> None:
    for first in range(0, len(components), TILE):
        tile = index.matrix[first // TILE]
        for j in range(components.shape[1]):
            factor = index.units[SCALE, j] / unit
            for lane in range(min(TILE, len(components) - first)):
                value = components[first + lane, j] * factor
                tile[j, lane] = value if abs(value) > 1e-30 else 0.0  # Subnormals are slow.
    index.cache[Cache.MAPPED_ROWS], index.cache[Cache.UNIT] = -1, unit
    index.cache[Cache.FAR] = _FAR**2 * index.mapped.shape[1]


@entry
def have_units_moved(units: Floats, columns: Floats, lag: float) -> bool:
    """Tell whether the features' centres and scales are, on the whole, over `lag` from these."""
    total = 0.0
    for j in range(units.shape[1]):
        if np.isnan(units[CENTER, j]) != (columns[Column.COUNT, j] == 0):
            return True
        shift = (columns[Column.CENTER, j] - units[CENTER, j]) / units[SCALE, j]
        ratio = units[SCALE, j] / columns[Column.SCALE, j]
        total += (max(ratio, 1 / ratio) - 1) ** 2 + (0.0 if np.isnan(shift) else shift * shift)
    return bool(total > lag * lag * units.shape[1])


@exact_subroutine
def _map_tile(index: IndexArrays, tile: int) -> None:
    """Map a tile's rows, four coordinates at a time. The last makes up the last four."""
    matrix, (_, rank, _), width = index.matrix, index.mapped.shape, index.raw.shape[1]
    source, target = tile * width * TILE, tile * rank * TILE
    if matrix.shape[2] == 1:
        for j in range(width):
            values = lanes.load(index.scaled, source + j * TILE, TILE)
            lanes.store(index.mapped, target + j * TILE, values * matrix[0, j, 0])
        return
    for r in range(0, rank, 4):
        part, lane = matrix[r // TILE], np.uint64(r % TILE)
        a = b = c = d = lanes.zeros(matrix, TILE)
        for j in range(width):
            values, row = lanes.load(index.scaled, source + j * TILE, TILE), part[np.uint64(j)]
            a = add_product(a, values, row[lane])
            b = add_product(b, values, row[lane + np.uint64(1)])
            c = add_product(c, values, row[lane + np.uint64(2)])
            d = add_product(d, values, row[lane + np.uint64(3)])
        lanes.store(index.mapped, target + min(r + 3, rank - 1) * TILE, d)
        lanes.store(index.mapped, target + min(r + 2, rank - 1) * TILE, c)
        lanes.store(index.mapped, target + min(r + 1, rank - 1) * TILE, b)
        lanes.store(index.mapped, target + r * TILE, a)


@exact
def _map_point(index: IndexArrays) -> None:
    matrix, x, z, width = index.matrix, index.point[SCALED], index.point[MAPPED], index.raw.shape[1]
    for j in range(width):
        x[j] = _scaled(index, j, index.cache[POINT + j])
    if matrix.shape[2] == 1:
        for j in range(width):
            z[j] = x[j] * matrix[0, j, 0]
        return
    for tile in range(len(matrix)):
        total = lanes.zeros(matrix, TILE)
        for j in range(width):
            total = add_product(total, lanes.load(matrix, (tile * width + j) * TILE, TILE), x[j])
        lanes.store(z, tile * TILE, total)
        lanes.store(index.point[SHORT], tile * TILE, lanes.widened(lanes.shortened(total)))


@inlined
def _shorten_tile(index: IndexArrays, tile: int) -> None:
    """Reading a wide memory is most of a vote's cost, so that is scanned in half the bytes."""
    size, place = index.mapped.shape[1] * TILE, tile - (len(index.mapped) - len(index.short))
    for at in range(0, size if place >= 0 else 0, TILE):
        values = lanes.load(index.mapped, tile * size + at, TILE)
        lanes.store(index.short, place * size + at, lanes.shortened(values))


@inlined
def _catch_up_rows(index: IndexArrays) -> None:
    """Map the rows that are new. Most often that is one, and it is the last point."""
    counts, cache, mapped = index.counts, index.cache, index.mapped
    slot = (counts[Count.ROWS] - 1) % counts[Count.WINDOW_SIZE]
    is_known = cache[Cache.MAPPED_ROWS] == counts[Count.ROWS] - 1 >= 0 < cache[Cache.STAGE]
    for j in range(index.raw.shape[1] if is_known else 0):
        is_known &= _is_same(cache[POINT + j], index.raw[slot, j])
    if is_known:
        if 0 <= counts[Count.MOVED_TO] < TILE * len(mapped):
            _copy_lane(mapped, slot, counts[Count.MOVED_TO])
            _shorten_tile(index, counts[Count.MOVED_TO] // TILE)
        for r in range(mapped.shape[1]):
            mapped[slot // TILE, r, slot % TILE] = index.point[MAPPED, r]
    else:
        for tile in range(used_tiles(index)):
            if counts[_COUNTS + tile] > cache[Cache.MAPPED_ROWS]:
                _map_tile(index, tile)
                _shorten_tile(index, tile)
    cache[Cache.MAPPED_ROWS], cache[Cache.STAGE] = counts[Count.ROWS], NEW


@inlined
def _is_same(a: float, b: float) -> bool:
    return bool((a == b) | (np.isnan(a) & np.isnan(b)))


# Searching


@exact_subroutine
def locate(index: IndexArrays, packed: bytes, start: int) -> None:
    """Map the point that begins at double `start`, unless it is the last one."""
    cache, is_same = index.cache, True
    if cache[Cache.MAPPED_ROWS] != index.counts[Count.ROWS]:
        _catch_up_rows(index)
    for j in range(index.raw.shape[1]):
        value = lanes.unpack(packed, start + j)
        is_same &= _is_same(value, cache[POINT + j])
        cache[POINT + j] = value
    if not is_same or cache[Cache.STAGE] == NEW:
        _map_point(index)
        rounding = np.float32(0)  # All copies of a point get this distance, and so vote equally.
        for coordinate in index.point[MAPPED, : index.mapped.shape[1]]:
            rounding += np.float32(1e-10) * coordinate * coordinate
        cache[Cache.ROUNDING], cache[Cache.STAGE] = rounding, LOCATED


@exact_subroutine
def measure(index: IndexArrays, packed: bytes, start: int) -> None:
    """Measure from a point to each row. One that is predicted and then learned pays once."""
    locate(index, packed, start)
    if index.cache[Cache.STAGE] >= MEASURED:
        return
    z, rank, tiles = index.point[MAPPED], index.mapped.shape[1], used_tiles(index)
    rounding, whole = np.float32(index.cache[Cache.ROUNDING]), len(index.mapped) - len(index.short)
    for turn in range(tiles):
        # To and fro, so that each scan begins with the rows that are still in the cache.
        tile = tiles - 1 - turn if index.counts[Count.ROWS] % 2 else turn
        total = lanes.zeros(z, TILE)
        for r in range(rank if tile < whole else 0):
            gaps = lanes.load(index.mapped, (tile * rank + r) * TILE, TILE) - z[r]
            total = add_product(total, gaps, gaps)
        for r in range(0 if tile < whole else rank):
            shorts = lanes.load(index.short, ((tile - whole) * rank + r) * TILE, TILE)
            gaps = lanes.widened(shorts) - index.point[SHORT, r]
            total = add_product(total, gaps, gaps)
        lanes.store(index.distances, tile * TILE, lanes.where(~(total < rounding), total, rounding))
    index.cache[Cache.STAGE] = MEASURED


@subroutine
def nearest(index: IndexArrays, memory: bool, wanted: int) -> int:
    """Write the `slots` of the nearest in the window, and the `memory`. Return how many."""
    start, rows = index.counts[Count.MEMORY_START], window_rows(index)
    kept = index.counts[Count.MEMORY_ROWS] if memory else 0
    tiles = whole_tiles(start + kept if kept else rows)
    for tile in range(tiles):
        keys = lanes.bits(lanes.load(index.distances, tile * TILE, TILE))
        is_held = selection.within(tile, rows if tile * TILE < start else start + kept)
        selection.put(index.keys[0], tiles, tile, lanes.where(is_held, keys, ABSENT))
    return selection.draw(index.keys[0], tiles, index.slots, 0, min(wanted, rows + kept))


@query
def isolation(index: IndexArrays, packed: bytes) -> float:
    """Return `p₁ / p₄₀^0.6`, of the nearest rows' squared distances. It is 0 for a copy.

    The divisor makes some allowance for regions in which all rows are far apart.
    """
    measure(index, packed, 0)
    found, squares = nearest(index, True, 40), index.distances
    if not found or squares[index.slots[0]] <= index.cache[Cache.ROUNDING]:
        return 0.0
    first, last = float(squares[index.slots[0]]), float(squares[index.slots[found - 1]])
    return min(first, 1e38) / math.pow(min(last, 1e38), 0.6)


@inlined
def note_remoteness(index: IndexArrays, found: int) -> None:
    """After a search, note how far the nearest row is: 0 up to FAR, and nearly 1 at twice that."""
    beyond = index.distances[index.slots[0]] / (index.cache[Cache.FAR] or 1.0) - 1 if found else 0.0
    index.cache[Cache.REMOTENESS] = min(max(beyond, 0), 1 - _FAR_SAY)


@inlined
def hide_latest(index: IndexArrays, rows: int) -> None:
    """Keep so many rows out of the next search, but no more than half of the window's."""
    for age in range(min(rows, window_rows(index) // 2)):
        slot = (index.counts[Count.ROWS] - 1 - age) % index.counts[Count.WINDOW_SIZE]
        index.distances[slot], index.cache[Cache.STAGE] = 1e38, LOCATED


@subroutine
def nearest_recent(index: IndexArrays, span: int, wanted: int) -> int:
    """Find the nearest among the latest rows, which are one or two runs of the window's slots."""
    rows, size = index.counts[Count.ROWS], index.counts[Count.WINDOW_SIZE]
    span, end = min(span, rows, size), rows % size
    first = (end - span) % size
    before = min(span, size - first)  # the rows before the ring turns
    split = whole_tiles(first % TILE + before) if span else 0
    tiles = split + whole_tiles(span - before)
    for place in range(tiles):
        tile = first // TILE + place if place < split else place - split
        low, high = (first, first + before) if place < split else (0, span - before)
        keys = lanes.bits(lanes.load(index.distances, tile * TILE, TILE))
        is_held = selection.within(tile, high) & ~selection.within(tile, low)
        selection.put(index.keys[0], tiles, place, lanes.where(is_held, keys, ABSENT))
    found = selection.draw(index.keys[0], tiles, index.slots, 0, min(wanted, span))
    for place in range(found):
        slot = index.slots[place]
        index.slots[place] += first // TILE * TILE if slot < split * TILE else -split * TILE
    return found


@inlined
def nearest_by_class(index: IndexArrays, label: float, wanted: int) -> tuple[int, int]:
    """Write the window's nearest slots with `label`, then those without. Return where each ends."""
    rows, rounding = window_rows(index), np.float32(index.cache[Cache.ROUNDING])
    tiles, farthest = whole_tiles(rows), OUTLIER**2 * index.mapped.shape[1]
    for tile in range(tiles):
        squared = lanes.load(index.distances, tile * TILE, TILE)
        # A copy's difference points nowhere, and an outlier's only to itself.
        counts = selection.within(tile, rows) & (squared > rounding) & (squared < farthest)
        keys = lanes.where(counts, lanes.bits(squared), ABSENT)
        agrees = lanes.load(index.rows[Row.TARGET], tile * TILE, TILE) == label
        selection.put(index.keys[0], tiles, tile, lanes.where(agrees, keys, ABSENT))
        selection.put(index.keys[1], tiles, tile, lanes.where(~agrees, keys, ABSENT))
    near = selection.draw(index.keys[0], tiles, index.slots, 0, wanted)
    return near, selection.draw(index.keys[1], tiles, index.slots, near, wanted)


@query
def neighbors(index: IndexArrays, packed: bytes, memory: bool, out: Slots) -> None:
    """Write each point's nearest slots into its row of `out`. There must be as many."""
    for row in range(len(out)):
        measure(index, packed, row * index.raw.shape[1])
        for place in range(nearest(index, memory, out.shape[1])):
            out[row, place] = index.slots[place]


@inlined
def offset(index: IndexArrays, slot: int, out: Floats) -> float:
    """Write `L(point - row)` under the index's map, and return its squared length."""
    (tile, lane), unit, square = divmod(slot, TILE), index.cache[Cache.UNIT], 0.0
    for r in range(index.mapped.shape[1]):
        out[r] = unit * (index.point[MAPPED, r] - index.mapped[tile, r, lane])
        square += out[r] * out[r]
    return square


@inlined
def row_vote(index: IndexArrays, slot: int) -> float:
    """Return a row's weight over its distance, as in River. A copy outvotes all others."""
    distance = math.sqrt(min(index.distances[slot], 1e38)) + 1e-20
    return float(max(index.rows[Row.WEIGHT, slot] / distance, 1e-300))
