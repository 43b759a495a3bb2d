"""Distances that evidence does not move. They keep a window and statistics like any learner."""

from streamdml.compiled import contrast as contrasts
from streamdml.compiled import window
from streamdml.compiled.jit import entry, inlined
from streamdml.compiled.layout import Arrays, DistanceStat, Floats
from streamdml.compiled.moments import observe_scaled
from streamdml.compiled.tracking import (
    measure,
    measure_negative,
    measure_pair,
    tick,
)


@entry
def learn_labeled(arrays: Arrays, packed: bytes, label: int, weight: float) -> bool:
    return keep_labeled(arrays, packed, label, weight)


@inlined
def keep_labeled(arrays: Arrays, packed: bytes, label: int, weight: float) -> bool:
    window.take(arrays, packed)
    observe_scaled(arrays, arrays.work.point)
    window.locate(arrays)
    window.store(arrays, label, weight)
    return tick(arrays)


@entry
def note_points(arrays: Arrays, points: Floats, near: int, far: int) -> bool:
    """Observe a point, `near` that are like it, `far` unlike it, and then any others."""
    if near and not far and arrays.distance_stats[DistanceStat.DISSIMILAR_PAIRS, 0] == 0:
        measure_negative(arrays, points[0])
    arrays.distance_stats[DistanceStat.DISSIMILAR_PAIRS, 0] += far
    contrasts.of_points(arrays, points, near + far)
    for t in range(near + far):
        measure_pair(arrays, t < near, arrays.work.squares[t])
    return tick(arrays)


@entry
def note_pairs(
    arrays: Arrays, pairs: Floats, verdicts: Floats, are_distances: bool
) -> tuple[int, bool]:
    """Note (n, 2, d) `pairs` until a refresh is due. Return how many, and whether it is."""
    for i in range(len(pairs)):
        if not are_distances:
            if verdicts[i] and arrays.distance_stats[DistanceStat.DISSIMILAR_PAIRS, 0] == 0:
                measure_negative(arrays, pairs[i, 0])
            arrays.distance_stats[DistanceStat.DISSIMILAR_PAIRS, 0] += 1 - verdicts[i]
        contrasts.of_points(arrays, pairs[i], 1)
        squared = arrays.work.squares[0]
        if are_distances:
            measure(arrays, DistanceStat.DISTANCE_RATIO.value, verdicts[i] * verdicts[i] / squared)
        else:
            measure_pair(arrays, verdicts[i] == 1, squared)
        if tick(arrays):
            return i + 1, True
    return len(pairs), False
