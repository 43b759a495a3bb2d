"""Low-rank updates of L, and of the mapped window with it.

A step is `I + Σ left[t] right[t]ᵀ`, whose terms are rows of `work.terms[LEFT]` and `[RIGHT]`.
"""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from streamdml.compiled import lanes
from streamdml.compiled.jit import inlined, subroutine
from streamdml.compiled.lanes import add_product
from streamdml.compiled.layout import STRIP, TILE, Arrays, Floats, Singles, stored_rows, whole_tiles

LEFT, RIGHT = 0, 1
Matrix = NDArray[Any]

# For each component. Until then steps are long, and each is taken as it comes.
EARLY_STEPS = 100
_FEWEST_ROWS = 256


@inlined
def apply_update(arrays: Arrays, count: int) -> None:
    """Multiply L and the mapped window by the step with `count` terms."""
    if count:
        left, right = _paired(arrays, count)
        _update_both(arrays, left, right)


@inlined
def may_gather(arrays: Arrays, steps: float) -> bool:
    """Tell whether `gather` pays, after so many steps."""
    rank = len(arrays.gathered)
    return rank > 0 and steps > EARLY_STEPS * rank and stored_rows(arrays) >= _FEWEST_ROWS


@inlined
def gather(arrays: Arrays, count: int, longest: float) -> None:
    """Multiply the waiting step A by this one, and take it once `‖A - I‖` is over `longest`.

    Crossing the window is most of a step's cost, and this does it once for many short steps.
    """
    if count == 0:
        return
    A, (left, right) = arrays.gathered, _paired(arrays, count)
    _update_matrix(A, left, right, arrays.work.along)
    square = float(len(A))
    for r in range(len(A)):
        square -= 2 * A[r, r]
        for s in range(len(A)):
            square += A[r, s] * A[r, s]
    if square > longest * longest:
        take_gathered(arrays)


@inlined
def take_gathered(arrays: Arrays) -> None:
    A = arrays.gathered
    _update_both(arrays, A[:0], A)
    for r in range(len(A)):
        for s in range(len(A)):
            A[r, s] = r == s


@inlined
def _paired(arrays: Arrays, count: int) -> tuple[Floats, Floats]:
    """Return the terms, made up with zeros to an even number."""
    terms = arrays.work.terms
    for r in range(terms.shape[2] if count % 2 else 0):
        terms[LEFT, count, r] = terms[RIGHT, count, r] = 0
    return terms[LEFT][: count + count % 2], terms[RIGHT][: count + count % 2]


@inlined
def _update_both(arrays: Arrays, left: Floats, right: Floats) -> None:
    work, tiles = arrays.work, whole_tiles(stored_rows(arrays))
    _update_matrix(arrays.components, left, right, work.along)
    if tiles:
        _update_window(arrays.mapped[:tiles], left, right, work.single_terms, work.single_along)


@subroutine
def _update_matrix(matrix: Floats, left: Floats, right: Floats, along: Floats) -> None:
    width = matrix.shape[1]
    for start in range(0, width - STRIP + 1, STRIP):
        _update_strip(matrix, start, width, left, right, along)
    for start in range(width - width % STRIP, width - 3, 4):
        _update_four(matrix, start, width, left, right, along)
    for start in range(width - width % 4, width):
        _update_one(matrix, start, width, left, right, along)


@subroutine
def _update_window(
    mapped: Singles, left: Floats, right: Floats, room: Singles, along: Singles
) -> None:
    rank = mapped.shape[1]
    lefts, rights = room[: len(left)], room[len(left) : len(left) + len(right)]
    for source, target in ((left, lefts), (right, rights)):
        for t in range(len(source)):
            for r in range(rank):
                target[t, r] = source[t, r]
    # Backwards, as a scan has just left the last tiles in the nearest cache.
    for tile in range(len(mapped) - 1, -1, -1):
        _update_tile(mapped, tile * rank * TILE, TILE, lefts, rights, along)


def _column_updater(columns: int) -> Callable[..., None]:
    """Make the loop for a constant number of columns, which is what keeps them in registers."""

    def multiply_columns(
        matrix: Matrix, start: int, stride: int, left: Matrix, right: Matrix, along: Matrix
    ) -> None:
        """Multiply them by `I + leftᵀ right` or, where `left` has no rows, by `right` itself."""
        count, rank = right.shape
        for pair in range((count + 1) // 2):
            first, second = right[2 * pair], right[min(2 * pair + 1, count - 1)]
            a = b = lanes.zeros(matrix, columns)
            for r in range(rank):
                row = lanes.load(matrix, start + r * stride, columns)
                a, b = add_product(a, row, first[r]), add_product(b, row, second[r])
            lanes.store(along, 2 * pair * columns, a)
            lanes.store(along, (2 * pair + 1) * columns, b)
        for r in range(0 if len(left) else rank):
            lanes.store(matrix, start + r * stride, lanes.load(along, r * columns, columns))
        for pair in range(len(left) // 2):
            first, second = left[2 * pair], left[2 * pair + 1]
            a = lanes.load(along, 2 * pair * columns, columns)
            b = lanes.load(along, (2 * pair + 1) * columns, columns)
            for r in range(rank):
                row = lanes.load(matrix, start + r * stride, columns)
                row = add_product(add_product(row, a, first[r]), b, second[r])
                lanes.store(matrix, start + r * stride, row)

    multiply_columns.__qualname__ += str(columns)
    return inlined(multiply_columns)


_update_tile, _update_strip, _update_four, _update_one = map(_column_updater, (TILE, STRIP, 4, 1))
