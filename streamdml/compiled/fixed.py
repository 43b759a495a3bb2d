"""Distances that evidence does not move. They keep a window and statistics like any learner."""

import numpy as np

from streamdml.compiled import contrast as contrasts
from streamdml.compiled.jit import entry, whole
from streamdml.compiled.layout import Arrays, Floats, Gauge, Tally
from streamdml.compiled.mapping import dot, multiply, subtract
from streamdml.compiled.tracking import measure, measure_pair, measure_stranger, observe, tick
from streamdml.compiled.window import locate, measure_random_pair, store


@entry
def keep_labeled(arrays: Arrays, x: Floats, label: int, weight: float) -> bool:
    if observe(arrays, x):
        arrays.tally[Tally.REFRESH_AT] = 0
    z = locate(arrays, x)
    measure_random_pair(arrays, z, label)
    store(arrays, x, z, label, weight)
    return tick(arrays)


@entry
def note_points(arrays: Arrays, points: Floats, near: int, far: int) -> bool:
    """After the first point come `near` that are like it, then `far` unlike it, then any others."""
    if near and not far and arrays.gauges[Gauge.DISSIMILAR_PAIRS, 0] == 0:
        measure_stranger(arrays, points[0])
    arrays.gauges[Gauge.DISSIMILAR_PAIRS, 0] += far
    contrast = contrasts.of_points(arrays, points, whole(0))
    for t in range(near + far):
        measure_pair(arrays, t < near, contrast.squared[t])
    return tick(arrays)


@entry
def note_pairs(
    arrays: Arrays, pairs: Floats, verdicts: Floats, are_distances: bool
) -> tuple[int, bool]:
    """Note (n, 2, d) `pairs` until a refresh is due. Return how many, and whether it is."""
    v, u = np.empty(pairs.shape[2]), np.empty(len(arrays.components))
    for i in range(len(pairs)):
        if not are_distances:
            if verdicts[i] and arrays.gauges[Gauge.DISSIMILAR_PAIRS, 0] == 0:
                measure_stranger(arrays, pairs[i, 0])
            arrays.gauges[Gauge.DISSIMILAR_PAIRS, 0] += 1 - verdicts[i]
        for side in range(2):
            if observe(arrays, pairs[i, side]):
                arrays.tally[Tally.REFRESH_AT] = 0
        subtract(arrays.columns, pairs[i, 0], pairs[i, 1], v)
        multiply(arrays.components, v, u)
        if are_distances:
            measure(arrays, whole(Gauge.SHORTFALL), verdicts[i] * verdicts[i] / dot(u, u))
        else:
            measure_pair(arrays, verdicts[i] == 1, dot(u, u))
        if tick(arrays):
            return i + 1, True
    return len(pairs), False
