"""Running statistics: of each feature, of distances, and the clock that times refreshes."""

import math

import numpy as np

from streamdml.compiled import lanes
from streamdml.compiled.jit import inlined, subroutine
from streamdml.compiled.lanes import Lanes
from streamdml.compiled.layout import FIRST_MOVES, Arrays, Column, DistanceStat, Floats, Scalar
from streamdml.compiled.mapping import dot, multiply, subtract, usable

USUAL_REACH = 6.0
_STAT_MEMORY = 200
_LANES = 4


@inlined
def observe(arrays: Arrays, x: Floats) -> bool:
    """Count a point toward its features' statistics (Welford 1962). Tell if a scale has doubled."""
    columns, doubled = arrays.columns, False
    for j in range(0, len(x), _LANES):
        if not (j + _LANES <= len(x) and _observe_ordinary(columns, x, j)):
            doubled |= _observe_each(columns, x, j, min(j + _LANES, len(x)), arrays.work.cached_at)
    return doubled


@inlined
def _observe_ordinary(columns: Floats, x: Floats, j: int) -> bool:
    """As `_observe_each`, for four features at once. Decline, unless all of them are routine."""
    value, scale = lanes.load(x, j, _LANES), lanes.load(columns[Column.SCALE], j, _LANES)
    moves, reach = (
        lanes.load(columns[Column.MOVES], j, _LANES),
        lanes.load(columns[Column.REACH], j, _LANES),
    )
    mean, variance = (
        lanes.load(columns[Column.MOVE_MEAN], j, _LANES),
        lanes.load(columns[Column.MOVE_VARIANCE], j, _LANES),
    )
    new_mean, new_variance = _counted(value, moves + 1.0, mean, variance)
    is_near = (value - mean) * (value - mean) < variance * USUAL_REACH**2
    is_routine = (
        (moves > FIRST_MOVES)
        & (reach == USUAL_REACH)
        & is_near
        & (new_variance < scale * scale * 4.0)
    )
    has_moved = ~(value == lanes.load(columns[Column.LAST], j, _LANES))
    count = lanes.load(columns[Column.COUNT], j, _LANES)
    if lanes.first((has_moved & ~is_routine) | (count == 0.0)) < _LANES:
        return False
    lanes.store(columns[Column.LAST], j, value)
    lanes.store(columns[Column.MOVES], j, lanes.where(has_moved, moves + 1.0, moves))
    lanes.store(columns[Column.MOVE_MEAN], j, lanes.where(has_moved, new_mean, mean))
    lanes.store(columns[Column.MOVE_VARIANCE], j, lanes.where(has_moved, new_variance, variance))
    mean, variance = (
        lanes.load(columns[Column.MEAN], j, _LANES),
        lanes.load(columns[Column.VARIANCE], j, _LANES),
    )
    mean, variance = _counted(value, count + 1.0, mean, variance)
    lanes.store(columns[Column.COUNT], j, count + 1.0)
    lanes.store(columns[Column.MEAN], j, mean)
    lanes.store(columns[Column.VARIANCE], j, variance)
    return True


@inlined
def _counted(value: Lanes, count: Lanes, mean: Lanes, variance: Lanes) -> tuple[Lanes, Lanes]:
    delta = value - mean
    share = lanes.inverse(count)
    shift = delta * share
    total = variance + shift * delta
    return mean + shift, total - total * share


@subroutine
def _observe_each(columns: Floats, x: Floats, start: int, stop: int, cached_at: Floats) -> bool:
    doubled = False
    for j in range(start, stop):
        value = x[j]
        if np.isnan(value):
            continue
        if columns[Column.COUNT, j] == 0:
            # Every stored row is missing this feature, so moving its centre moves none of them.
            columns[Column.CENTER, j] = columns[Column.MEAN, j] = value
            columns[Column.MOVE_MEAN, j] = columns[Column.LAST, j] = value
            columns[Column.FIRST, j] = value
            columns[Column.COUNT, j] = columns[Column.MOVES, j] = 1
            cached_at[0] = -1
            continue
        columns[Column.COUNT, j] += 1
        share = 1 / columns[Column.COUNT, j]
        delta = value - columns[Column.MEAN, j]
        columns[Column.MEAN, j] += share * delta
        variance = columns[Column.VARIANCE, j] + share * delta * delta
        columns[Column.VARIANCE, j] = (1 - share) * variance

        # The scale leaves out repeats: by its plain variance a feature that is nearly always 0
        # would outweigh all others whenever it is not.
        if value == columns[Column.LAST, j]:
            continue
        columns[Column.LAST, j] = value
        columns[Column.MOVES, j] += 1
        share = 1 / columns[Column.MOVES, j]
        delta = value - columns[Column.MOVE_MEAN, j]
        variance, reach = columns[Column.MOVE_VARIANCE, j], columns[Column.REACH, j]
        settled = columns[Column.MOVES, j] > FIRST_MOVES and variance > 0
        if settled and delta * delta > reach * reach * variance:
            # One outlier must not flatten a feature, but a run of them is a real change.
            delta = math.copysign(reach * math.sqrt(variance), delta)
            columns[Column.REACH, j] = 4 * reach
        else:
            columns[Column.REACH, j] = USUAL_REACH
        columns[Column.MOVE_MEAN, j] += share * delta
        variance = (1 - share) * (variance + share * delta * delta)
        columns[Column.MOVE_VARIANCE, j] = variance
        if columns[Column.MOVES, j] <= FIRST_MOVES:
            columns[Column.FIRST + int(columns[Column.MOVES, j]) - 1, j] = value
            if columns[Column.MOVES, j] == FIRST_MOVES:
                _recount_first_moves(columns, j)
        if variance > 4 * columns[Column.SCALE, j] * columns[Column.SCALE, j]:
            doubled = True
    return doubled


@inlined
def observe_scaled(arrays: Arrays, x: Floats) -> None:
    """Observe a point, and call for a refresh if one of its features would drown the others."""
    if observe(arrays, x):
        arrays.scalars[Scalar.REFRESH_AT] = 0


@inlined
def _recount_first_moves(columns: Floats, j: int) -> None:
    """Clip the values that came before there was a scale to clip them by."""
    values = columns[Column.FIRST : Column.FIRST + FIRST_MOVES, j]
    median = _ranked(values, FIRST_MOVES // 2, np.nan)
    reach = USUAL_REACH * _ranked(values, FIRST_MOVES * 3 // 4, median)
    mean = square = 0.0
    for value in values:
        offset = min(max(value - median, -reach), reach)
        mean += offset / FIRST_MOVES
        square += offset * offset / FIRST_MOVES
    columns[Column.MOVE_MEAN, j] = median + mean
    columns[Column.MOVE_VARIANCE, j] = max(square - mean * mean, 0.0)


@inlined
def _ranked(values: Floats, rank: int, origin: float) -> float:
    """Return `sorted(values)[rank]` or, given an origin, the same of their distances from it."""
    best = -math.inf
    for value in values:
        key, below = value if np.isnan(origin) else abs(value - origin), 0
        for other in values:
            below += (other if np.isnan(origin) else abs(other - origin)) < key
        if below <= rank:
            best = max(best, key)
    return best


@inlined
def measure(arrays: Arrays, stat: int, squared: float) -> None:
    """Count a squared distance toward a running statistic, which forgets as the metric moves."""
    if not usable(squared):
        return
    distance_stats = arrays.distance_stats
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
def measure_pair(arrays: Arrays, similar: bool, squared: float) -> None:
    measure(
        arrays, DistanceStat.SIMILAR.value if similar else DistanceStat.DISSIMILAR.value, squared
    )


@inlined
def measure_negative(arrays: Arrays, x: Floats) -> None:
    """Count a new point and the one before it as a dissimilar pair, where none is given."""
    if arrays.scalars[Scalar.CLOCK]:
        v, u = arrays.work.differences[0], arrays.work.images[0]
        subtract(arrays.columns, x, arrays.columns[Column.LAST], v)
        multiply(arrays.components, v, u)
        measure_pair(arrays, False, dot(u, u))


@inlined
def tick(arrays: Arrays) -> bool:
    """Count an update, and tell whether a refresh is due."""
    arrays.scalars[Scalar.CLOCK] += 1
    return bool(arrays.scalars[Scalar.CLOCK] >= arrays.scalars[Scalar.REFRESH_AT])
