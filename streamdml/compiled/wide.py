"""Wide maps, which are applied in single precision and take their steps in blocks.

A row's cost is then that of reading the map and the window once. `Arrays.wide` holds the map on
scaled features, `WINDOW_SCALE · L · diag(scale)`, as of the last refresh. Below it wait the steps
since: first the pulls and then the pushes, each a row `√weight · direction`.
"""

import math

import numpy as np

from streamdml.compiled.jit import entry, exact_subroutine, subroutine
from streamdml.compiled.layout import (
    FARTHEST,
    MOST_TERMS,
    MOST_WAITING,
    TILE,
    Floats,
    Scalar,
    Singles,
)
from streamdml.compiled.products import multiply_single_rows, multiply_singles
from streamdml.compiled.updates import LEFT, RIGHT

MAPPED_TOGETHER = 3 * TILE
_LARGEST = 1e20  # of an entry of the map, so that no product overflows
_STRONGEST_PULL = -0.9


@exact_subroutine
def _scale(x: Floats, center: Floats, scale: Floats, out: Singles) -> None:
    for j in range(len(out)):
        value = min(max((x[j] - center[j]) / scale[j], -FARTHEST), FARTHEST)
        out[j] = 0.0 if np.isnan(x[j]) else value


@exact_subroutine
def locate(
    matrix: Singles, x: Floats, center: Floats, scale: Floats, room: Singles, out: Singles
) -> None:
    """Map one point, exactly as `remap` would."""
    _scale(x, center, scale, room)
    multiply_singles(matrix, room, out)
    for r in range(len(out)):
        out[r] = min(max(out[r], -FARTHEST), FARTHEST)


@entry
def remap(
    matrix: Singles, raw: Floats, center: Floats, scale: Floats, room: Singles, mapped: Singles
) -> None:
    """Map rows into the first tiles of `mapped`. `room` is (2, MAPPED_TOGETHER, d)."""
    scaled, images = room[0], room[1]
    for start in range(0, len(raw), MAPPED_TOGETHER):
        count = min(MAPPED_TOGETHER, len(raw) - start)
        for i in range(count):
            _scale(raw[start + i], center, scale, scaled[i])
        multiply_single_rows(matrix, scaled, count, images)
        for first in range(0, count, TILE):
            tile = mapped[(start + first) // TILE]
            for r in range(len(matrix)):
                for lane in range(min(TILE, count - first)):
                    tile[r, lane] = min(max(images[first + lane, r], -FARTHEST), FARTHEST)


@entry
def scale_columns(components: Floats, factors: Floats, out: Singles) -> None:
    for r in range(len(components)):
        row, scaled = components[r], out[r]
        for j in range(len(row)):
            scaled[j] = min(max(row[j] * factors[j], -_LARGEST), _LARGEST)


@entry
def add_scaled(components: Floats, change: Singles, factors: Floats) -> None:
    """Add `change · diag(factors)` to `components`."""
    for r in range(len(components)):
        row, own = components[r], change[r]
        for j in range(len(row)):
            row[j] += own[j] * factors[j]


@subroutine
def defer(wide: Singles, scalars: Floats, terms: Floats, count: int) -> None:
    """Add a step's terms to those that wait, and call for a refresh when no more would fit.

    A term stretches its direction by `1 + s`. As a push it has the weight `s`, and as a pull
    `-s / (1 + s)`, so that alone it does the same in a block.
    """
    rank = terms.shape[2]
    for t in range(count):
        direction, stretch = terms[LEFT, t], 0.0
        for r in range(rank):
            stretch += direction[r] * terms[RIGHT, t, r]
        stretch = max(stretch, _STRONGEST_PULL)
        side = Scalar.PULLS.value + (stretch > 0)
        if scalars[side] < MOST_WAITING and abs(stretch) > 1e-12:
            row = wide[rank + MOST_WAITING * (stretch > 0) + int(scalars[side])]
            root = math.sqrt(stretch if stretch > 0 else -stretch / (1 + stretch))
            for r in range(rank):
                row[r] = root * direction[r]
            scalars[side] += 1
    if max(scalars[Scalar.PULLS], scalars[Scalar.PUSHES]) > MOST_WAITING - MOST_TERMS:
        scalars[Scalar.REFRESH_AT] = scalars[Scalar.REFRESH_NOT_BEFORE] = 0
