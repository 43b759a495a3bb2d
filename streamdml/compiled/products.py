"""Products of a matrix with vectors.

Unlike BLAS, they round each product alike however many there are, and wherever it stands. So a
batch of pairs is learned exactly as its pairs would be one by one.
"""

import numpy as np

from streamdml.compiled import lanes
from streamdml.compiled.jit import exact
from streamdml.compiled.lanes import DOUBLES, Lanes, add_product
from streamdml.compiled.layout import Floats


@exact
def multiply(components: Floats, v: Floats, out: Floats) -> None:
    """Write `Lv`, four rows at a time. The last row makes up the last four."""
    rank, width = components.shape
    for r0 in range(0, rank, 4):
        r1, r2, r3 = min(r0 + 1, rank - 1), min(r0 + 2, rank - 1), min(r0 + 3, rank - 1)
        a = b = c = d = lanes.zeros(v, DOUBLES)
        for j in range(0, width - DOUBLES + 1, DOUBLES):
            x = lanes.load(v, j, DOUBLES)
            a = add_product(a, x, lanes.load(components, r0 * width + j, DOUBLES))
            b = add_product(b, x, lanes.load(components, r1 * width + j, DOUBLES))
            c = add_product(c, x, lanes.load(components, r2 * width + j, DOUBLES))
            d = add_product(d, x, lanes.load(components, r3 * width + j, DOUBLES))
        _finish(components, v, width - width % DOUBLES, out, (r0, r1, r2, r3), (a, b, c, d))


@exact
def multiply_rows(components: Floats, V: Floats, used: int, out: Floats) -> None:
    """Write `Lv` for the first `used` rows of `V`, four rows of L by three of `V` at a time."""
    rank, width = components.shape
    rest = width - width % DOUBLES
    for r0 in range(0, rank, 4):
        rows = r0, min(r0 + 1, rank - 1), min(r0 + 2, rank - 1), min(r0 + 3, rank - 1)
        for i0 in range(0, used, 3):
            i1, i2 = min(i0 + 1, used - 1), min(i0 + 2, used - 1)
            zero = lanes.zeros(V, DOUBLES)
            a = b = c = d = zero, zero, zero
            for j in range(0, rest, DOUBLES):
                x = (
                    lanes.load(V, i0 * width + j, DOUBLES),
                    lanes.load(V, i1 * width + j, DOUBLES),
                    lanes.load(V, i2 * width + j, DOUBLES),
                )
                a = _add_products(a, x, lanes.load(components, rows[0] * width + j, DOUBLES))
                b = _add_products(b, x, lanes.load(components, rows[1] * width + j, DOUBLES))
                c = _add_products(c, x, lanes.load(components, rows[2] * width + j, DOUBLES))
                d = _add_products(d, x, lanes.load(components, rows[3] * width + j, DOUBLES))
            _finish(components, V[i0], rest, out[i0], rows, (a[0], b[0], c[0], d[0]))
            _finish(components, V[i1], rest, out[i1], rows, (a[1], b[1], c[1], d[1]))
            _finish(components, V[i2], rest, out[i2], rows, (a[2], b[2], c[2], d[2]))


@exact
def _add_products(
    sums: tuple[Lanes, ...], x: tuple[Lanes, ...], y: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    return (
        add_product(sums[0], x[0], y),
        add_product(sums[1], x[1], y),
        add_product(sums[2], x[2], y),
    )


@exact
def _finish(
    components: Floats,
    v: Floats,
    rest: int,
    out: Floats,
    rows: tuple[int, ...],
    sums: tuple[Lanes, ...],
) -> None:
    """Add up the lanes of four rows' sums, and the features from `rest` on, too few for lanes."""
    a, b = lanes.total(sums[0]), lanes.total(sums[1])
    c, d = lanes.total(sums[2]), lanes.total(sums[3])
    r0, r1, r2, r3 = np.uint64(rows[0]), np.uint64(rows[1]), np.uint64(rows[2]), np.uint64(rows[3])
    for j in range(np.uint64(rest), np.uint64(len(v))):
        a, b = a + components[r0, j] * v[j], b + components[r1, j] * v[j]
        c, d = c + components[r2, j] * v[j], d + components[r3, j] * v[j]
    out[r0], out[r1], out[r2], out[r3] = a, b, c, d
