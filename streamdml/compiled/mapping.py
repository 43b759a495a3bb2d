"""Applying L to points and to the window."""

import numpy as np

from streamdml.compiled.jit import entry, exact, inlined, query
from streamdml.compiled.layout import (
    FARTHEST,
    TILE,
    Arrays,
    Column,
    Floats,
    Form,
    Scalar,
    stored_rows,
)
from streamdml.compiled.products import multiply, multiply_rows

# Outside these bounds a squared distance has no usable direction.
SMALLEST_SQUARE = 1e-250
LARGEST_SQUARE = 1e250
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
def apply(arrays: Arrays, v: Floats, out: Floats) -> None:
    """Write `Lv`."""
    if arrays.scalars[Scalar.FORM] == Form.DIAGONAL.value:
        for j in range(len(v)):
            out[j] = arrays.components[j, j] * v[j]
    else:
        multiply(arrays.components, v, out)


@exact
def image(arrays: Arrays, x: Floats, out: Floats) -> None:
    """Write `L(x - center)`."""
    v = arrays.work.differences[0]
    subtract(arrays.columns, x, arrays.columns[Column.CENTER], v)
    apply(arrays, v, out)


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
    is_diagonal, diagonal = arrays.scalars[Scalar.FORM] == Form.DIAGONAL.value, work.terms[0, 0]
    for r in range(len(diagonal) if is_diagonal else 0):
        diagonal[r] = arrays.components[r, r]
    for start in range(0, rows, _REMAPPED_TOGETHER):
        count = min(_REMAPPED_TOGETHER, rows - start)
        for i in range(count):
            subtract(columns, arrays.raw[start + i], columns[Column.CENTER], work.differences[i])
            for r in range(len(diagonal) if is_diagonal else 0):
                work.images[i, r] = diagonal[r] * work.differences[i, r]
        if not is_diagonal:
            multiply_rows(arrays.components, work.differences, count, work.images)
        for i in range(count):
            tile, lane = divmod(start + i, TILE)
            for r in range(len(arrays.components)):
                arrays.mapped[tile, r, lane] = window_scaled(arrays, work.images[i, r])
