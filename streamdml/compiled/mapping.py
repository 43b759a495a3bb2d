"""Applying L to points and to the window."""

import numpy as np

from streamdml.compiled import lanes
from streamdml.compiled.jit import entry, exact, inlined, query
from streamdml.compiled.lanes import Lanes, add_product
from streamdml.compiled.layout import FARTHEST, TILE, Arrays, Column, Floats, Scalar, stored_rows

# Outside these bounds a squared distance has no usable direction.
SMALLEST_SQUARE = 1e-250
LARGEST_SQUARE = 1e250
_LANES = lanes.DOUBLES
_REMAPPED_TOGETHER = 6


@inlined
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined
def usable(squared: float) -> bool:
    return SMALLEST_SQUARE < squared < LARGEST_SQUARE


@exact
def subtract(columns: Floats, a: Floats, b: Floats, out: Floats) -> None:
    """Write `a - b`, where a missing value is the centre's."""
    for j in range(len(out)):
        center, first, second = columns[Column.CENTER, j], a[j], b[j]
        out[j] = (center if np.isnan(first) else first) - (center if np.isnan(second) else second)


@exact
def multiply(components: Floats, v: Floats, out: Floats) -> None:
    """Write `Lv`, four rows at a time. The last row makes up the last four."""
    rank, width = components.shape
    for r0 in range(0, rank, 4):
        r1, r2, r3 = min(r0 + 1, rank - 1), min(r0 + 2, rank - 1), min(r0 + 3, rank - 1)
        a = b = c = d = lanes.zeros(v, _LANES)
        for j in range(0, width - _LANES + 1, _LANES):
            x = lanes.load(v, j, _LANES)
            a = add_product(a, x, lanes.load(components, r0 * width + j, _LANES))
            b = add_product(b, x, lanes.load(components, r1 * width + j, _LANES))
            c = add_product(c, x, lanes.load(components, r2 * width + j, _LANES))
            d = add_product(d, x, lanes.load(components, r3 * width + j, _LANES))
        _finish(components, v, out, (r0, r1, r2, r3), (a, b, c, d))


@exact
def multiply_rows(components: Floats, V: Floats, count: int, out: Floats) -> None:
    """Write `Lv` for the first `count` rows of `V`, four rows of L by three of `V` at a time.

    Unlike BLAS, it rounds each product alike however many there are, and wherever it stands.
    """
    rank, width = components.shape
    for r0 in range(0, rank, 4):
        rows = r0, min(r0 + 1, rank - 1), min(r0 + 2, rank - 1), min(r0 + 3, rank - 1)
        for i0 in range(0, count, 3):
            i1, i2 = min(i0 + 1, count - 1), min(i0 + 2, count - 1)
            zero = lanes.zeros(V, _LANES)
            a = b = c = d = zero, zero, zero
            for j in range(0, width - _LANES + 1, _LANES):
                x = (
                    lanes.load(V, i0 * width + j, _LANES),
                    lanes.load(V, i1 * width + j, _LANES),
                    lanes.load(V, i2 * width + j, _LANES),
                )
                a = _add_products(a, x, lanes.load(components, rows[0] * width + j, _LANES))
                b = _add_products(b, x, lanes.load(components, rows[1] * width + j, _LANES))
                c = _add_products(c, x, lanes.load(components, rows[2] * width + j, _LANES))
                d = _add_products(d, x, lanes.load(components, rows[3] * width + j, _LANES))
            _finish(components, V[i0], out[i0], rows, (a[0], b[0], c[0], d[0]))
            _finish(components, V[i1], out[i1], rows, (a[1], b[1], c[1], d[1]))
            _finish(components, V[i2], out[i2], rows, (a[2], b[2], c[2], d[2]))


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
    components: Floats, v: Floats, out: Floats, rows: tuple[int, ...], sums: tuple[Lanes, ...]
) -> None:
    """Add up the lanes of four rows' sums, and the features that were too few for lanes."""
    a, b = lanes.total(sums[0]), lanes.total(sums[1])
    c, d = lanes.total(sums[2]), lanes.total(sums[3])
    r0, r1, r2, r3 = np.uint64(rows[0]), np.uint64(rows[1]), np.uint64(rows[2]), np.uint64(rows[3])
    for j in range(np.uint64(len(v) - len(v) % _LANES), np.uint64(len(v))):
        a, b = a + components[r0, j] * v[j], b + components[r1, j] * v[j]
        c, d = c + components[r2, j] * v[j], d + components[r3, j] * v[j]
    out[r0], out[r1], out[r2], out[r3] = a, b, c, d


@exact
def image(arrays: Arrays, x: Floats, out: Floats) -> None:
    """Write `L(x - center)`."""
    v = arrays.work.differences[0]
    subtract(arrays.columns, x, arrays.columns[Column.CENTER], v)
    multiply(arrays.components, v, out)


@exact
def window_scaled(arrays: Arrays, coordinate: float) -> float:
    """Return a coordinate as the window holds it."""
    return float(min(max(arrays.scalars[Scalar.WINDOW_SCALE] * coordinate, -FARTHEST), FARTHEST))


@query
def project(arrays: Arrays, x: Floats, out: Floats) -> None:
    image(arrays, x, out)


@entry
def remap(arrays: Arrays) -> None:
    """Map each of the window's rows afresh."""
    columns, work, rows = arrays.columns, arrays.work, stored_rows(arrays)
    work.cached_at[0] = -1
    for start in range(0, rows, _REMAPPED_TOGETHER):
        count = min(_REMAPPED_TOGETHER, rows - start)
        for i in range(count):
            subtract(columns, arrays.raw[start + i], columns[Column.CENTER], work.differences[i])
        multiply_rows(arrays.components, work.differences, count, work.images)
        for i in range(count):
            tile, lane = divmod(start + i, TILE)
            for r in range(len(arrays.components)):
                arrays.mapped[tile, r, lane] = window_scaled(arrays, work.images[i, r])
