"""One point under RCA's map, corrected for its ridge's change: see `embedding.ridge`."""

import math

from streamdml.compiled.jit import query, subroutine
from streamdml.compiled.layout import Column, EmbeddingArrays, Floats
from streamdml.compiled.mapping import dot, subtract
from streamdml.compiled.products import multiply
from streamdml.compiled.scaling import IDLE_SCALE, has_varied

PRECISION = 1e-12
LARGEST_CHANGE = 0.6  # in a feature's ridge, as a share, that the series is used for


@query
def project(
    arrays: EmbeddingArrays, x: Floats, old: Floats, weight: float, total: float, out: Floats
) -> bool:
    """Write `(I + L diag(Δ) Lᵀ)^-½ L (x - center)` by the binomial series, unless Δ is too large.

    The ridge had the roots `old`, and is now `weight` times each variance. Δ is its change over
    `total`. Tell whether the result was written.
    """
    columns, term, widest = arrays.columns, arrays.images[0], 0.0
    v, changes = arrays.differences[0], arrays.differences[1]
    for j in range(len(v)):
        widest = max(widest, columns[Column.VARIANCE, j] if has_varied(columns, j) else 0.0)
    idle = IDLE_SCALE**2 * widest if widest else 1.0
    for j in range(len(v)):
        new = weight * (columns[Column.VARIANCE, j] if has_varied(columns, j) else idle)
        changes[j] = (new - old[j] * old[j]) / total
        if not abs(new - old[j] * old[j]) < LARGEST_CHANGE * old[j] * old[j] < math.inf:
            return False
    subtract(columns, x, columns[Column.CENTER], v)
    multiply(arrays.components, v, term)
    for r in range(len(out)):
        out[r] = term[r]
    power, least = 1, PRECISION**2 * dot(out, out)
    while dot(term, term) > least:
        _multiply_transposed(arrays.components, term, v)
        for j in range(len(v)):
            v[j] *= (0.5 / power - 1) * changes[j]
        multiply(arrays.components, v, term)
        for r in range(len(out)):
            out[r] += term[r]
        power += 1
        if power > 100:
            return False
    return True


@subroutine
def _multiply_transposed(matrix: Floats, u: Floats, out: Floats) -> None:
    for j in range(len(out)):
        out[j] = 0.0
    for r in range(len(matrix)):
        row, factor = matrix[r], u[r]
        for j in range(len(out)):
            out[j] += factor * row[j]
