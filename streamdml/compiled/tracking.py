"""Running statistics: of weights and of distances, and the clock that times refreshes."""

import math

from streamdml.compiled.jit import inlined
from streamdml.compiled.layout import FIRST_MOVES, Arrays, Column, DistanceStat, Floats, Scalar
from streamdml.compiled.mapping import apply, dot, subtract, usable

_STAT_MEMORY = 200
HEAVIEST = 20.0  # An event counts for no more than this many times the usual weight.
PRIOR_WEIGHTS, WEIGHT_MEMORY = 32, 256


@inlined
def bounded_weight(arrays: Arrays, weight: float) -> float:
    return float(min(weight, HEAVIEST * arrays.scalars[Scalar.USUAL_WEIGHT]))


@inlined
def observe_weight(arrays: Arrays, weight: float) -> float:
    """Count an event's weight toward the usual one, a clipped running mean. Return it bounded."""
    scalars, usual = arrays.scalars, arrays.scalars[Scalar.USUAL_WEIGHT]
    scalars[Scalar.WEIGHTS] += 1
    if weight != usual:
        memory = min(scalars[Scalar.WEIGHTS] + PRIOR_WEIGHTS, WEIGHT_MEMORY)
        scalars[Scalar.USUAL_WEIGHT] += (min(weight, 4 * usual) - usual) / memory
    return bounded_weight(arrays, weight)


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
def measure_labeled_pair(arrays: Arrays, similar: bool, squared: float) -> None:
    measure(arrays, DistanceStat.DISSIMILAR.value - similar, squared)


@inlined
def measure_pair(arrays: Arrays, similar: bool, squared: float) -> None:
    for stat in (DistanceStat.DISSIMILAR.value, DistanceStat.JUDGED_DISSIMILAR.value):
        measure(arrays, stat - similar, squared)


@inlined
def measure_negative(arrays: Arrays, x: Floats) -> None:
    """Count a new point and the one before it as a dissimilar pair, where none is given."""
    if arrays.scalars[Scalar.CLOCK]:
        v, u = arrays.work.differences[0], arrays.work.images[0]
        subtract(arrays.columns, x, arrays.columns[Column.LAST], v)
        apply(arrays, v, u)
        measure_pair(arrays, False, dot(u, u))


@inlined
def tick(arrays: Arrays) -> bool:
    """Count an update, and tell whether a refresh is due."""
    arrays.scalars[Scalar.CLOCK] += 1
    due_at = max(arrays.scalars[Scalar.REFRESH_AT], arrays.scalars[Scalar.REFRESH_NOT_BEFORE])
    return bool(arrays.scalars[Scalar.CLOCK] >= due_at)
