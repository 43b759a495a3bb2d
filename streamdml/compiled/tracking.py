"""Running statistics: of weights and of distances, and the clock that times refreshes."""

import math

import numpy as np

from streamdml.compiled import index as indexing
from streamdml.compiled.jit import entry, inlined
from streamdml.compiled.layout import (
    FIRST_MOVES,
    TILE,
    Cache,
    Column,
    Count,
    DistanceStat,
    EmbeddingArrays,
    Floats,
    IndexArrays,
    Row,
    Scalar,
)
from streamdml.compiled.mapping import dot, subtract, usable
from streamdml.compiled.products import multiply

_STAT_MEMORY = 200
HEAVIEST = 20.0  # An event counts for no more than this many times the usual weight.
PRIOR_WEIGHTS, WEIGHT_MEMORY = 32, 256


@inlined
def bounded_weight(arrays: EmbeddingArrays, weight: float) -> float:
    return float(min(weight, HEAVIEST * arrays.scalars[Scalar.USUAL_WEIGHT]))


@inlined
def observe_weight(arrays: EmbeddingArrays, weight: float) -> float:
    """Count an event's weight toward the usual one, a clipped running mean. Return it bounded."""
    scalars, usual = arrays.scalars, arrays.scalars[Scalar.USUAL_WEIGHT]
    scalars[Scalar.WEIGHTS] += 1
    if weight != usual:
        memory = min(scalars[Scalar.WEIGHTS] + PRIOR_WEIGHTS, WEIGHT_MEMORY)
        scalars[Scalar.USUAL_WEIGHT] += (min(weight, 4 * usual) - usual) / memory
    return bounded_weight(arrays, weight)


@inlined
def measure(distance_stats: Floats, stat: int, squared: float) -> None:
    """Count a squared distance toward a running statistic, which forgets as the metric moves."""
    if not usable(squared):
        return
    distance_stats[stat, 0] += 1
    # 2/(n+1) rather than 1/n: the first distances were taken before the scales were known.
    share = max(2 / (distance_stats[stat, 0] + 1), 1 / _STAT_MEMORY)
    delta = math.log(squared) - distance_stats[stat, 1]
    if distance_stats[stat, 0] > FIRST_MOVES:
        # The logarithm of a near duplicate's distance would swamp hundreds of ordinary ones.
        reach = 1 + 3 * math.sqrt(distance_stats[stat, 2])
        delta = min(max(delta, -reach), reach)
    distance_stats[stat, 1] += share * delta
    distance_stats[stat, 2] = (1 - share) * (distance_stats[stat, 2] + share * delta * delta)


@inlined
def measure_pair(distance_stats: Floats, similar: bool, squared: float) -> None:
    for stat in (DistanceStat.DISSIMILAR.value, DistanceStat.JUDGED_DISSIMILAR.value):
        measure(distance_stats, stat - similar, squared)


@entry
def measure_pairs(distance_stats: Floats, labels: Floats, squares: Floats) -> None:
    for pair in range(len(squares)):
        measure_pair(distance_stats, labels[pair] == 1, squares[pair])


@inlined
def measure_negative(arrays: EmbeddingArrays, x: Floats) -> None:
    """Count a new point and the one before it as a dissimilar pair, where none is given."""
    if arrays.scalars[Scalar.CLOCK]:
        v, u = arrays.differences[0], arrays.images[0]
        subtract(arrays.columns, x, arrays.columns[Column.LAST], v)
        multiply(arrays.components, v, u)
        measure_pair(arrays.distance_stats, False, dot(u, u))


@inlined
def measure_random_pair(
    distance_stats: Floats, index: IndexArrays, target: float, seed: float
) -> None:
    """Count a typical pair: the point that was located last, with any row of the window."""
    rows = indexing.window_rows(index)
    if rows > 0:
        # A hash of the count of rows needs no generator, and replays exactly.
        mixed = np.uint64(index.counts[Count.ROWS] + seed)
        for _ in range(2):
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        slot, squared = int(np.int64(mixed >> np.uint64(32))) % rows, 0.0
        for r in range(index.mapped.shape[1]):
            gap = index.point[indexing.MAPPED, r] - index.mapped[slot // TILE, r, slot % TILE]
            squared += (index.cache[Cache.UNIT] * gap) ** 2
        similar = index.rows[Row.TARGET, slot] == target
        measure(distance_stats, DistanceStat.DISSIMILAR.value - similar, squared)


@inlined
def tick(arrays: EmbeddingArrays) -> bool:
    """Count an update, and tell whether a refresh is due, or a look at the index's map."""
    scalars = arrays.scalars
    scalars[Scalar.CLOCK] += 1
    due_at = max(scalars[Scalar.REFRESH_AT], scalars[Scalar.REFRESH_NOT_BEFORE])
    if scalars[Scalar.ROWS]:
        due_at = min(due_at, scalars[Scalar.FOLLOW_AT])
    return bool(scalars[Scalar.CLOCK] >= due_at)
