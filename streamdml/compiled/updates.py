"""Low-rank updates of L.

A step is `I + Σ left[t] right[t]ᵀ`, whose terms are rows of `terms[LEFT]` and `terms[RIGHT]`.
"""

from collections.abc import Callable

from streamdml.compiled import lanes
from streamdml.compiled.jit import inlined, subroutine
from streamdml.compiled.lanes import add_product
from streamdml.compiled.layout import STRIP, Floats

LEFT, RIGHT = 0, 1


@subroutine
def apply_update(components: Floats, terms: Floats, count: int, along: Floats) -> None:
    """Multiply L by the step with `count` terms. `along` is room for a strip of `right · L`."""
    rank, width = components.shape
    for r in range(rank if count % 2 else 0):  # Terms are taken two at a time.
        terms[LEFT, count, r] = terms[RIGHT, count, r] = 0
    pairs = (count + 1) // 2
    for start in range(0, width - STRIP + 1, STRIP):
        _update_strip(components, start, terms, pairs, along)
    for start in range(width - width % STRIP, width - 3, 4):
        _update_four(components, start, terms, pairs, along)
    for start in range(width - width % 4, width):
        _update_one(components, start, terms, pairs, along)


def _column_updater(columns: int) -> Callable[..., None]:
    """Make the loop for a constant number of columns, which is what keeps them in registers."""

    def update_columns(
        components: Floats, start: int, terms: Floats, pairs: int, along: Floats
    ) -> None:
        (rank, width), left, right = components.shape, terms[LEFT], terms[RIGHT]
        for t in range(0, 2 * pairs, 2):
            a = b = lanes.zeros(components, columns)
            for r in range(rank):
                row = lanes.load(components, start + r * width, columns)
                a, b = add_product(a, row, right[t, r]), add_product(b, row, right[t + 1, r])
            lanes.store(along, t * columns, a)
            lanes.store(along, (t + 1) * columns, b)
        for t in range(0, 2 * pairs, 2):
            a = lanes.load(along, t * columns, columns)
            b = lanes.load(along, (t + 1) * columns, columns)
            for r in range(rank):
                row = lanes.load(components, start + r * width, columns)
                row = add_product(add_product(row, a, left[t, r]), b, left[t + 1, r])
                lanes.store(components, start + r * width, row)

    update_columns.__qualname__ += str(columns)
    return inlined(update_columns)


_update_strip, _update_four, _update_one = map(_column_updater, (STRIP, 4, 1))
