"""Running RCA: Bar-Hillel, Hertz, Shental and Weinshall (2003), "Learning distance functions using
equivalence relations"."""

import math
from enum import IntEnum

import numpy as np

from streamdml.compiled import index as indexing
from streamdml.compiled import updates
from streamdml.compiled.jit import entry, inlined, subroutine
from streamdml.compiled.layout import Column, EmbeddingArrays, Floats, IndexArrays, Scalar
from streamdml.compiled.mapping import dot, subtract, usable
from streamdml.compiled.moments import is_outlier, observe
from streamdml.compiled.products import multiply
from streamdml.compiled.tracking import (
    HEAVIEST,
    bounded_weight,
    measure_negative,
    measure_pair,
    measure_random_pair,
    observe_weight,
    tick,
)
from streamdml.compiled.updates import LEFT, RIGHT

# A chunklet is one row: its weight, the clock at its last point, and then its mean.
WEIGHT, TOUCHED, HEADER = 0, 1, 2
RESTARTED = 2
_HEAVY = 2.0  # in usual weights


class Pool(IntEnum):
    """The numbers that go with the pooled scatter."""

    KEEP = 0  # what is left of a point's weight after one more point
    FREEDOM = 1  # the weight behind the scatter: points less chunklets
    PRIOR = 2  # the weight of the starting metric, in the same unit
    PENDING = 3  # rows written since the last refresh
    SERVES_INIT = 4  # 1 while a given starting metric is still served, or 2 if it is a rollback's


# The chunklet that a point joins, the one that all points join, the pending rows, and the pool.
Sums = tuple[Floats, Floats, Floats, Floats]


@entry
def learn_labeled(
    arrays: EmbeddingArrays,
    index: IndexArrays,
    packed: bytes,
    label: float,
    weight: float,
    sums: Sums,
) -> bool:
    indexing.locate(index, packed, 0)
    x = index.cache[indexing.POINT :]
    observe(arrays.columns, arrays.scalars, x)
    measure_random_pair(arrays.distance_stats, index, label, arrays.scalars[Scalar.SEED])
    arrays.scalars[Scalar.ROWS] += 1
    _pool(arrays, x, observe_weight(arrays, weight), sums)
    return tick(arrays)


@entry
def learn_members(
    arrays: EmbeddingArrays, points: Floats, weights: Floats, start: int, size: int, sums: Sums
) -> tuple[int, bool]:
    """Learn from `points[start:]` until a refresh is due. Return where to go on, and whether it is.

    Each run of `size` points is a chunklet with a weight. The first of them extends that in `sums`.
    """
    chunklet = sums[0]
    for i in range(start, len(points)):
        if i % size == 0:
            observe_weight(arrays, weights[i // size])
        x, weight = points[i], bounded_weight(arrays, weights[i // size])
        if i and i % size == 0:
            for j in range(len(chunklet)):
                chunklet[j] = 0 if j < HEADER else np.nan
        if chunklet[WEIGHT] == 0:
            measure_negative(arrays, x)
        observe(arrays.columns, arrays.scalars, x)
        # On average two members are twice as far apart, squared, as one is from their mean.
        spread = _pool(arrays, x, weight, sums)
        measure_pair(arrays.distance_stats, True, 2 * spread / weight)
        if tick(arrays):
            return i + 1, True
    return len(points), False


@inlined
def _pool(arrays: EmbeddingArrays, x: Floats, weight: float, sums: Sums) -> float:
    """Add a point to the scatters, which wait in `pending` as rows r: `S += r rᵀ`. Return ‖Lr‖².

    L follows at once. `M = n C⁻¹` with `C ← keep · C + r rᵀ` and `n ← keep · n + w`, so by
    Sherman and Morrison the step shrinks along `u = Lr` by `1 / √(1 + ‖u‖² / (keep · n))`.
    """
    chunklet, overall, pending, pool = sums
    keep, row = pool[Pool.KEEP], min(int(pool[Pool.PENDING]), pending.shape[1] - 1)
    pool[Pool.PENDING] = row + 1
    pool[Pool.FREEDOM] *= keep
    pool[Pool.PRIOR] *= keep
    if weight > _HEAVY * arrays.scalars[Scalar.USUAL_WEIGHT] and not pool[Pool.SERVES_INIT]:
        weight = _lightened(arrays, x, weight, chunklet, pending[0, row])
    if len(pending) > 1:
        _join(arrays, x, weight, overall, keep, pending[1, row])
    if not _join(arrays, x, weight, chunklet, keep, pending[0, row]):
        return 0.0
    before = pool[Pool.FREEDOM] + pool[Pool.PRIOR]
    pool[Pool.FREEDOM] += weight

    rank = len(arrays.components)
    left, right = arrays.terms[LEFT], arrays.terms[RIGHT]
    multiply(arrays.components, pending[0, row], left[0])
    squared = dot(left[0], left[0])
    # A given metric may be in any unit, so under it each row counts as one of typical length.
    novelty = (weight * rank if pool[Pool.SERVES_INIT] else squared) / before
    if not (novelty < 1e6 and weight < 1e6 * before):
        arrays.scalars[Scalar.REFRESH_AT] = 0  # Too long a step to take accurately: solve anew.
        return 0.0
    if usable(squared):
        stretch, to_unit = 1 / math.sqrt(1 + novelty) - 1, 1 / math.sqrt(squared)
        for r in range(rank):
            left[0, r] *= to_unit
            right[0, r] = stretch * left[0, r]
        updates.apply_update(arrays.components, arrays.terms, 1, arrays.along)
    _scale(arrays.components, math.sqrt(1 + weight / before))
    return squared


@subroutine
def _lightened(
    arrays: EmbeddingArrays, x: Floats, weight: float, chunklet: Floats, out: Floats
) -> float:
    """Return a heavy point's weight, cut until it adds no more scatter than HEAVIEST usual ones.

    Under L a usual point's squared distance from its chunklet's mean is at most the rank.
    """
    usual, mapped = arrays.scalars[Scalar.USUAL_WEIGHT], arrays.terms[LEFT][0]
    subtract(arrays.columns, x, chunklet[HEADER:], out)
    multiply(arrays.components, out, mapped)
    room = HEAVIEST * len(mapped) / max(dot(mapped, mapped), 1e-300)
    return float(min(weight, usual * max(_HEAVY, room)))


@inlined
def _scale(matrix: Floats, factor: float) -> None:
    for r in range(len(matrix)):
        row = matrix[r]
        for j in range(len(row)):
            row[j] *= factor


@inlined
def _join(
    arrays: EmbeddingArrays, x: Floats, weight: float, chunklet: Floats, keep: float, out: Floats
) -> bool:
    """Move a chunklet's mean m toward x, and tell whether it had members. With `δ = x - m`:

    r = √(nw / (n + w)) δ        m += w δ / (n + w)        n += w

    An outlier's δ is 0.
    """
    clock, mean = arrays.scalars[Scalar.CLOCK], chunklet[HEADER:]
    members = chunklet[WEIGHT] * (keep ** (clock - chunklet[TOUCHED]) if keep < 1 else 1.0)
    share = weight / (members + weight)
    root = math.sqrt(members * share)
    subtract(arrays.columns, x, mean, out)
    for j in range(len(x)):
        if is_outlier(arrays.columns, j, x[j]):
            out[j] = 0
        previous = arrays.columns[Column.CENTER, j] if np.isnan(mean[j]) else mean[j]
        mean[j] = previous + share * out[j]
        out[j] *= root
    chunklet[WEIGHT], chunklet[TOUCHED] = members + weight, clock
    return bool(members > 0)
