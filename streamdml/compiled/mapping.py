"""Applying and changing L."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import kernel
from streamdml.compiled.layout import Arrays, Column, Floats, Tally

# Outside these bounds a squared distance has no usable direction.
SMALLEST_SQUARE = 1e-250
LARGEST_SQUARE = 1e250


@kernel
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def usable(squared: float) -> bool:
    return SMALLEST_SQUARE < squared < LARGEST_SQUARE


@kernel
def subtract(columns: Floats, a: Floats, b: Floats, out: Floats) -> None:
    """Write `a - b`, where a missing value is the centre's."""
    for j in range(len(out)):
        center = columns[Column.CENTER, j]
        out[j] = (center if np.isnan(a[j]) else a[j]) - (center if np.isnan(b[j]) else b[j])


@kernel
def multiply(components: Floats, v: Floats, out: Floats) -> None:
    """Write `Lv`."""
    for r in range(len(out)):
        total = 0.0
        for j in range(len(v)):
            total += components[r, j] * v[j]
        out[r] = total


@kernel
def project(arrays: Arrays, x: Floats) -> Floats:
    """Return `L(x - center)`."""
    v, u = np.empty(len(x)), np.empty(len(arrays.components))
    subtract(arrays.columns, x, arrays.columns[Column.CENTER], v)
    multiply(arrays.components, v, u)
    return u


@kernel
def stored_rows(arrays: Arrays) -> int:
    return min(int(arrays.tally[Tally.ROWS]), len(arrays.raw))


@kernel
def bend(arrays: Arrays, left: Floats, right: Floats, terms: int) -> None:
    """Multiply L and the mapped window by `I + Σ left[t] right[t]ᵀ`, over the first `terms`."""
    if terms == 0:
        return
    _bend_matrix(arrays.components, arrays.components.shape[1], left, right, terms)
    rows = stored_rows(arrays)
    if rows:
        _bend_matrix(arrays.mapped, rows, left, right, terms)


@kernel
def _bend_matrix(matrix: NDArray[Any], width: int, left: Floats, right: Floats, terms: int) -> None:
    rank = len(matrix)
    outer = np.empty((rank, terms), matrix.dtype)
    inner = np.empty((terms, rank), matrix.dtype)
    for t in range(terms):
        for r in range(rank):
            outer[r, t] = left[t, r]
            inner[t, r] = right[t, r]
    along = np.zeros((terms, width), matrix.dtype)
    _add_product(along, inner, matrix, width)
    _add_product(matrix, outer, along, width)


@kernel
def _add_product(out: NDArray[Any], a: NDArray[Any], b: NDArray[Any], width: int) -> None:
    """`out += a @ b`, over the first `width` columns. At these sizes BLAS is slower."""
    # Loads and stores limit the speed, so a pass takes two rows of `out` and four of `b` at once.
    rows, depth = a.shape
    r = 0
    # In `for` loops LLVM checks for overlap over all rows at once, fails, and does not vectorise.
    while r + 2 <= rows:
        s = 0
        while s + 4 <= depth:
            a0, a1, a2, a3 = a[r, s], a[r, s + 1], a[r, s + 2], a[r, s + 3]
            c0, c1, c2, c3 = a[r + 1, s], a[r + 1, s + 1], a[r + 1, s + 2], a[r + 1, s + 3]
            for i in range(width):
                b0, b1, b2, b3 = b[s, i], b[s + 1, i], b[s + 2, i], b[s + 3, i]
                out[r, i] += a0 * b0 + a1 * b1 + a2 * b2 + a3 * b3
                out[r + 1, i] += c0 * b0 + c1 * b1 + c2 * b2 + c3 * b3
            s += 4
        if s + 2 <= depth:
            a0, a1, c0, c1 = a[r, s], a[r, s + 1], a[r + 1, s], a[r + 1, s + 1]
            for i in range(width):
                b0, b1 = b[s, i], b[s + 1, i]
                out[r, i] += a0 * b0 + a1 * b1
                out[r + 1, i] += c0 * b0 + c1 * b1
            s += 2
        if s < depth:
            a0, c0 = a[r, s], a[r + 1, s]
            for i in range(width):
                b0 = b[s, i]
                out[r, i] += a0 * b0
                out[r + 1, i] += c0 * b0
        r += 2
    if r < rows:
        s = 0
        while s + 4 <= depth:
            a0, a1, a2, a3 = a[r, s], a[r, s + 1], a[r, s + 2], a[r, s + 3]
            for i in range(width):
                out[r, i] += a0 * b[s, i] + a1 * b[s + 1, i] + a2 * b[s + 2, i] + a3 * b[s + 3, i]
            s += 4
        while s < depth:
            a0 = a[r, s]
            for i in range(width):
                out[r, i] += a0 * b[s, i]
            s += 1
