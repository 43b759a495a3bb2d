"""Picking the smallest of many squared distances.

Floats that are not negative sort as their bits do, so those are the keys. After the keys of all
tiles comes the least key of each. A draw then reads one tile and those minima, with no branches.
"""

import numpy as np

from streamdml.compiled import lanes
from streamdml.compiled.jit import inlined, kernel
from streamdml.compiled.lanes import Lanes
from streamdml.compiled.layout import PLACES, TILE, Keys, Singles, Slots, whole_tiles

ABSENT = np.int32(2**31 - 1)


@inlined
def within(tile: int, rows: int) -> Lanes:
    """Mark the lanes of a tile that are among the first `rows`."""
    return lanes.load(PLACES, 0, TILE) < rows - TILE * tile


@inlined
def put(keys: Keys, tiles: int, tile: int, values: Lanes) -> None:
    lanes.store(keys, TILE * tile, values)
    keys[TILE * tiles + tile] = lanes.least(values)


@inlined
def draw(keys: Keys, tiles: int, slots: Slots, start: int, wanted: int) -> int:
    """Write the slots of the least keys from `slots[start]` on, and return where they end.

    Of equals the first comes first. Keys that are ABSENT are never drawn.
    """
    minima, stop = TILE * tiles, TILE * (tiles + whole_tiles(tiles))
    for at in range(minima + tiles, stop):
        keys[at] = ABSENT
    for place in range(start, start + wanted):
        least, group = ABSENT, minima
        for at in range(minima, stop, TILE):
            here = lanes.least(lanes.load(keys, at, TILE))
            group, least = at if here < least else group, min(here, least)
        if least == ABSENT:
            return place
        tile = group - minima + lanes.first(lanes.load(keys, group, TILE) == least)
        values = lanes.load(keys, TILE * tile, TILE)
        lane = lanes.first(values == least)
        slots[place] = TILE * tile + lane
        values = lanes.where(lanes.load(PLACES, 0, TILE) != lane, values, ABSENT)
        lanes.store(keys, TILE * tile, values)
        # As whole lanes: a load that follows a narrower store has to wait for it.
        others = lanes.load(PLACES, 0, TILE) != tile % TILE
        lanes.store(
            keys, group, lanes.where(others, lanes.load(keys, group, TILE), lanes.least(values))
        )
    return start + wanted


@kernel
def nearest(squared: Singles, wanted: int) -> Slots:
    """Return the places of the smallest distances, nearest first."""
    tiles, bits = whole_tiles(len(squared)), squared.view(np.int32)
    keys = np.full(TILE * (tiles + whole_tiles(tiles)), ABSENT)
    for i in range(len(bits)):
        keys[i] = bits[i]
    for tile in range(tiles):
        put(keys, tiles, tile, lanes.load(keys, TILE * tile, TILE))
    slots = np.empty(min(wanted, len(squared)), np.int64)
    return slots[: draw(keys, tiles, slots, 0, len(slots))]
