"""Wide maps, which take their steps in blocks.

A row's cost is then that of reading the index once. `accumulated` holds the updates since the last
refresh: the pulls and the pushes, each a row `√weight · direction`.
"""

import math

from streamdml.compiled.jit import entry, subroutine
from streamdml.compiled.layout import MOST_ACCUMULATED, MOST_TERMS, Floats, Scalar, Singles
from streamdml.compiled.updates import LEFT, RIGHT

_LARGEST = 1e20  # of an entry of the map, so that no product overflows
_STRONGEST_PULL = -0.9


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
def accumulate(accumulated: Singles, scalars: Floats, terms: Floats, count: int) -> None:
    """Add a step's terms to the others, and call for a refresh when no more would fit.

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
        if scalars[side] < MOST_ACCUMULATED and abs(stretch) > 1e-12:
            row = accumulated[int(stretch > 0), int(scalars[side])]
            root = math.sqrt(stretch if stretch > 0 else -stretch / (1 + stretch))
            for r in range(rank):
                row[r] = root * direction[r]
            scalars[side] += 1
    if max(scalars[Scalar.PULLS], scalars[Scalar.PUSHES]) > MOST_ACCUMULATED - MOST_TERMS:
        scalars[Scalar.REFRESH_AT] = scalars[Scalar.REFRESH_NOT_BEFORE] = 0
