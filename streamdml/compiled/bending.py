"""Changing L, and the mapped window with it.

A step is `I + Σ left[t] right[t]ᵀ`, whose terms are rows of `work.terms[LEFT]` and `[RIGHT]`.
"""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from streamdml.compiled import lanes
from streamdml.compiled.jit import inlined
from streamdml.compiled.lanes import add_product
from streamdml.compiled.layout import STRIP, TILE, Arrays, stored_rows, whole_tiles

LEFT, RIGHT = 0, 1


@inlined
def bend(arrays: Arrays, count: int) -> None:
    """Multiply L and the mapped window by the step with `count` terms."""
    if count == 0:
        return
    work, L = arrays.work, arrays.components
    terms, (rank, width) = work.terms, L.shape
    if count % 2:  # They are taken two at a time.
        for r in range(rank):
            terms[LEFT, count, r] = terms[RIGHT, count, r] = 0
    for start in range(0, width - STRIP + 1, STRIP):
        _bend_strip(L, start, width, terms, count, work.along)
    for start in range(width - width % STRIP, width - 3, 4):
        _bend_quad(L, start, width, terms, count, work.along)
    for j in range(width - width % 4, width):
        _bend_column(L, j, width, terms, count, work.along)

    tiles = whole_tiles(stored_rows(arrays))
    for t in range(count + count % 2 if tiles else 0):
        for r in range(rank):
            work.single_terms[LEFT, t, r] = terms[LEFT, t, r]
            work.single_terms[RIGHT, t, r] = terms[RIGHT, t, r]
    # Backwards, as a scan has just left the last tiles in the nearest cache.
    for tile in range(tiles - 1, -1, -1):
        start = tile * rank * TILE
        _bend_tile(arrays.mapped, start, TILE, work.single_terms, count, work.single_along)


def _bender(columns: int) -> Callable[..., None]:
    """Make the loop for a constant number of columns, which is what keeps them in registers."""

    def bend_columns(
        matrix: NDArray[Any],
        start: int,
        stride: int,
        terms: NDArray[Any],
        count: int,
        along: NDArray[Any],
    ) -> None:
        rank = terms.shape[2]
        for t in range(0, count, 2):
            a = b = lanes.zeros(matrix, columns)
            for r in range(rank):
                row = lanes.load(matrix, start + r * stride, columns)
                a = add_product(a, row, terms[RIGHT, t, r])
                b = add_product(b, row, terms[RIGHT, t + 1, r])
            lanes.store(along, t * columns, a)
            lanes.store(along, (t + 1) * columns, b)
        for t in range(0, count, 2):
            a = lanes.load(along, t * columns, columns)
            b = lanes.load(along, (t + 1) * columns, columns)
            for r in range(rank):
                row = lanes.load(matrix, start + r * stride, columns)
                row = add_product(add_product(row, a, terms[LEFT, t, r]), b, terms[LEFT, t + 1, r])
                lanes.store(matrix, start + r * stride, row)

    bend_columns.__qualname__ += str(columns)
    return inlined(bend_columns)


_bend_tile, _bend_strip, _bend_quad, _bend_column = map(_bender, (TILE, STRIP, 4, 1))
