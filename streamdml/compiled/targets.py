"""A window whose targets are numbers: their plain vote, and which of them are wild.

A wild target's row is stored with a weight of 0, and has no say in anything.
"""

import math

from streamdml.compiled import window
from streamdml.compiled.jit import exact, query
from streamdml.compiled.layout import Arrays, Floats, Vote, stored_rows

JUDGED_FROM = 12  # rows. Nothing is learned from fewer, as any of them may be wild.
SPARE = 2  # neighbours, in case some are wild
REACH = 4.0  # in ranges of the other targets
_CONSTANT_RANGE = 25.0  # of targets that are all the same, as a multiple of their size


@query
def is_wild(targets: Floats, count: int, target: float) -> bool:
    """Tell whether a target is far outside the first `count` targets, less their two extremes."""
    lowest = low = math.inf
    highest = high = -math.inf
    for other in targets[:count]:
        lowest, low = min(lowest, other), min(low, max(lowest, other))
        highest, high = max(highest, other), max(high, min(highest, other))
        if low <= target <= high:
            return False
    reach = REACH * (high - low if high > low else _CONSTANT_RANGE * abs(high))
    return reach > 0 and not low - reach <= target <= high + reach


@query
def estimate(arrays: Arrays, packed: bytes, wanted: int) -> float:
    window.take(arrays, packed)
    window.cache_distances(arrays)
    return nearest_mean(arrays, wanted)


@exact
def nearest_mean(arrays: Arrays, wanted: int) -> float:
    """Return the mean target of the nearest in `work`, each by its weight over its distance."""
    first, total, moment, voters = 0.0, 0.0, 0.0, 0
    found = window.find_nearest(arrays, min(wanted + SPARE, stored_rows(arrays)))
    for slot in arrays.work.slots[:found]:
        target = arrays.votes[Vote.LABEL, slot]
        first = first if voters else target  # Sums from here are exact for a constant.
        if voters < wanted and arrays.votes[Vote.WEIGHT, slot] > 0:
            weight = window.vote(arrays, slot)
            total, moment, voters = total + weight, moment + weight * (target - first), voters + 1
    return first + moment / total if voters else first
