"""Applying L to points."""

import numpy as np

from streamdml.compiled.jit import exact, inlined, query
from streamdml.compiled.layout import Column, Floats
from streamdml.compiled.products import multiply

# Outside these bounds a squared distance has no usable direction.
SMALLEST_SQUARE = 1e-250
LARGEST_SQUARE = 1e250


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


@query
def project(components: Floats, columns: Floats, x: Floats, room: Floats, out: Floats) -> None:
    """Write `L(x - center)`."""
    subtract(columns, x, columns[Column.CENTER], room)
    multiply(components, room, out)
