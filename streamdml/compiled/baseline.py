"""k-NN by Euclidean distance on standardised features, which a run reports beside its own."""

from typing import NamedTuple

import numpy as np

from streamdml.compiled import lanes, targets, window
from streamdml.compiled.jit import inlined, query
from streamdml.compiled.layout import (
    FARTHEST,
    TILE,
    Arrays,
    Column,
    Floats,
    Scalar,
    Singles,
    aligned_zeros,
    stored_rows,
    whole_tiles,
)

_CENTER, _SCALE = 0, 1
_QUERY, _MEAN, _WEIGHT = 0, 1, 2


class Scaled(NamedTuple):
    """A copy of the raw window that is quick to scan. It follows from that, and is never saved."""

    tiles: Singles  # (T, d, TILE): (raw - center) / scale, NaN where a value is missing
    units: Floats  # (2, d): that centre and scale
    rows: Floats  # (1,): how many rows had been stored when it was last brought up to date
    probe: Singles  # (3, d)

    @staticmethod
    def blank(tiles: int, width: int) -> "Scaled":
        return Scaled(
            aligned_zeros((tiles, width, TILE), np.float32),
            np.zeros((2, width)),
            np.zeros(1),
            np.zeros((3, width), np.float32),
        )


@query
def predict(arrays: Arrays, scaled: Scaled, packed: bytes, wanted: int) -> int:
    """Vote as the learner does, but with each feature over its deviation as of now."""
    _measure(arrays, scaled, packed)
    return window.winner(arrays, window.find_nearest(arrays, wanted))


@query
def estimate(arrays: Arrays, scaled: Scaled, packed: bytes, wanted: int) -> float:
    """Do as `predict`, where the targets are numbers."""
    _measure(arrays, scaled, packed)
    return targets.nearest_mean(arrays, wanted)


@inlined
def _measure(arrays: Arrays, scaled: Scaled, packed: bytes) -> None:
    _catch_up(arrays, scaled)
    window.take(arrays, packed)
    columns, probe, x = arrays.columns, scaled.probe, arrays.work.point
    for j in range(len(x)):
        mean, variance = columns[Column.MEAN, j], columns[Column.VARIANCE, j]
        probe[_MEAN, j] = _scaled(scaled, j, mean)
        probe[_QUERY, j] = _scaled(scaled, j, mean if np.isnan(x[j]) else x[j])
        weight = scaled.units[_SCALE, j] / np.sqrt(variance) if variance > 1e-300 else 0.0
        probe[_WEIGHT, j] = min(weight, FARTHEST)
    arrays.work.cached_at[0] = -1
    for tile in range(whole_tiles(stored_rows(arrays))):
        total = lanes.zeros(probe, TILE)
        for j in range(len(x)):
            values = lanes.load(scaled.tiles, (tile * len(x) + j) * TILE, TILE)
            values = lanes.where(values == values, values, probe[_MEAN, j])
            gaps = (values - probe[_QUERY, j]) * probe[_WEIGHT, j]
            total = lanes.add_product(total, gaps, gaps)
        lanes.store(arrays.work.distances, tile * TILE, total)


@inlined
def _catch_up(arrays: Arrays, scaled: Scaled) -> None:
    """Copy the rows that are new, or all of them if a refresh has changed the units."""
    columns, units, end = arrays.columns, scaled.units, int(arrays.scalars[Scalar.ROWS])
    for j in range(units.shape[1]):
        center, scale = columns[Column.CENTER, j], columns[Column.SCALE, j]
        if units[_CENTER, j] != center or units[_SCALE, j] != scale:
            units[_CENTER, j], units[_SCALE, j], scaled.rows[0] = center, scale, 0
    for number in range(max(int(scaled.rows[0]), end - stored_rows(arrays)), end):
        slot = number % len(arrays.raw)
        tile, lane = divmod(slot, TILE)
        for j in range(units.shape[1]):
            scaled.tiles[tile, j, lane] = _scaled(scaled, j, arrays.raw[slot, j])
    scaled.rows[0] = end


@inlined
def _scaled(scaled: Scaled, j: int, value: float) -> float:
    value = (value - scaled.units[_CENTER, j]) / scaled.units[_SCALE, j]
    return FARTHEST if value > FARTHEST else -FARTHEST if value < -FARTHEST else value
