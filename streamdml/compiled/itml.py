"""Online ITML with the exact LogDet step: Jain, Kulis, Dhillon and Grauman (2008), "Online metric
learning and fast similarity search"."""

import math

import numpy as np

from streamdml.compiled import contrast as contrasts
from streamdml.compiled.contrast import Contrast
from streamdml.compiled.jit import entry, kernel, whole
from streamdml.compiled.layout import Arrays, Floats, Gauge, Tally
from streamdml.compiled.mapping import bend, dot, usable
from streamdml.compiled.tracking import measure, measure_pair, measure_stranger, tick

NEIGHBORS = 3  # of a row's own class, and as many of the rest
EARLY_STEPS = 200  # for each component; until then a row gives two triplets, and after that one
GAP = 1.6  # a triplet's bounds are this factor under and over the middle of its squared distances
SIMILAR_QUANTILE = 0.2
DISSIMILAR_QUANTILE = 0.4
SLACK = 0.05  # on the logarithm of a bound, so that pairs which are all equally far still teach
DISTANCE_BOOST = 5.0  # a distance says more than a verdict, so it earns a longer step


@kernel
def stretch_toward(squared: float, target: float, rate: float) -> float:
    """Return `√(q/p) - 1`, where q is the squared distance after minimising

        D_ld(M, M_t) + (η/2)(vᵀMv - t)²:        q = 2p / (1 - ηtp + √((1 - ηtp)² + 4ηp²))

    With `η = rate / (p · max(p, t))` the step has no unit, and `ηtp < 1`, so nothing cancels.
    """
    larger = max(squared, target)
    rest = 1 - rate * (target / larger)
    return math.sqrt(2 / (rest + math.sqrt(rest * rest + 4 * rate * (squared / larger)))) - 1


@entry
def learn_labeled(arrays: Arrays, x: Floats, label: int, weight: float, rate: float) -> bool:
    contrast = contrasts.of_labeled(arrays, x, label, weight, NEIGHBORS)
    return _separate(arrays, contrast, weight * rate, contrasts.LABEL_PRIOR)


@entry
def learn_triplet(arrays: Arrays, points: Floats, rate: float) -> bool:
    contrast = contrasts.of_triplet(arrays, points)
    return _separate(arrays, contrast, rate, contrasts.CONSTRAINT_PRIOR)


@entry
def learn_pairs(
    arrays: Arrays, pairs: Floats, verdicts: Floats, are_distances: bool, rates: Floats
) -> tuple[int, bool]:
    """Learn from (n, 2, d) `pairs` until a refresh is due. Return how many, and whether it is.

    `verdicts` are distances, or else 1 for similar and 0 for dissimilar.
    """
    rank = len(arrays.components)
    left, right = np.empty((1, rank)), np.empty((1, rank))
    for i in range(len(pairs)):
        if not are_distances and verdicts[i] and not arrays.gauges[Gauge.DISSIMILAR_PAIRS, 0]:
            measure_stranger(arrays, pairs[i, 0])
        contrast = contrasts.of_points(arrays, pairs[i], whole(0))
        squared, first = contrast.squared[0], whole(0)
        if usable(squared):
            if are_distances:
                target = verdicts[i] * verdicts[i]
                measure(arrays, whole(Gauge.SHORTFALL), target / squared)
                arrays.tally[Tally.LEVEL] = 0
                rate = contrasts.next_rate(arrays, DISTANCE_BOOST * rates[i], 0.0)
            else:
                target = _bounded(arrays, verdicts[i] == 1, squared)
                rate = contrasts.next_rate(arrays, rates[i], contrasts.CONSTRAINT_PRIOR)
            if target != squared:
                _append_step(arrays, contrast, first, target, rate, left, right, first)
                bend(arrays, left, right, first + 1)
        if tick(arrays):
            return i + 1, True
    return len(pairs), False


@kernel
def _bounded(arrays: Arrays, similar: bool, squared: float) -> float:
    """Return the nearest squared distance within the pair's bound, a running quantile."""
    gauge = Gauge.SIMILAR_PAIRS.value if similar else Gauge.DISSIMILAR_PAIRS.value
    measure(arrays, gauge, squared)
    measure_pair(arrays, similar, squared)
    gauges = arrays.gauges
    if similar:
        return min(squared, math.exp(_quantile(gauges[gauge], SIMILAR_QUANTILE) - SLACK))
    # Pushes must not outnumber pulls, or the widest direction takes over. So where dissimilar
    # pairs are the majority, only the closest of them count.
    balance = (gauges[Gauge.SIMILAR_PAIRS, 0] + 10) / (gauges[gauge, 0] + 10)
    share = DISSIMILAR_QUANTILE * min(max(balance, 0.02), 1.0)
    return max(squared, math.exp(_quantile(gauges[gauge], share) + SLACK))


@kernel
def _quantile(gauge: Floats, share: float) -> float:
    """Estimate a quantile from a mean and a variance, by the logistic form of the normal curve."""
    return float(gauge[1] + math.sqrt(gauge[2]) * math.log(share / (1 - share)) / 1.7)


@kernel
def _separate(arrays: Arrays, contrast: Contrast, rate: float, prior: float) -> bool:
    """Match the farthest of the near points with the nearest of the far, and so on inward."""
    if contrasts.is_usable(contrast):
        rate = contrasts.next_rate(arrays, rate, prior)
        left, right = np.empty(contrast.mapped.shape), np.empty(contrast.mapped.shape)
        terms = whole(0)
        triplets = min(contrast.near, len(contrast.squared) - contrast.near, 2)
        if triplets == 2 and arrays.tally[Tally.STEPS] > EARLY_STEPS * len(arrays.components):
            # Steps are short by now, so one of twice the length does the same at half the cost.
            triplets, rate = 1, min(2 * rate, contrasts.LARGEST_RATE)
        for t in range(triplets):
            near, far = contrast.near - 1 - t, contrast.near + t
            middle = math.sqrt(contrast.squared[near]) * math.sqrt(contrast.squared[far])
            if contrast.squared[near] > middle / GAP:
                _append_step(arrays, contrast, near, middle / GAP, rate, left, right, terms)
                _append_step(arrays, contrast, far, middle * GAP, rate, left, right, terms + 1)
                terms += 2
        bend(arrays, left, right, terms)
    return tick(arrays)


@kernel
def _append_step(
    arrays: Arrays,
    contrast: Contrast,
    which: int,
    target: float,
    rate: float,
    left: Floats,
    right: Floats,
    terms: int,
) -> None:
    """Follow the steps so far, `A = I + Σ left rightᵀ`, with one more: `A ← (I + s e eᵀ) A`.

    `e` is the unit vector along `Au`. Gathered so, several exact steps cross the window once.
    """
    rank = left.shape[1]
    unit, u = left[terms], contrast.mapped[which]
    for r in range(rank):
        unit[r] = u[r]
    for t in range(terms):
        along = dot(right[t], u)
        for r in range(rank):
            unit[r] += along * left[t, r]
    squared = dot(unit, unit)
    stretch, to_unit = stretch_toward(squared, target, rate), 1 / math.sqrt(squared)
    for r in range(rank):
        unit[r] *= to_unit
        right[terms, r] = stretch * unit[r]
    for t in range(terms):
        along = stretch * dot(unit, left[t])
        for r in range(rank):
            right[terms, r] += along * right[t, r]
    if arrays.tilt.size:
        contrasts.note_tilt(arrays, contrast.raw[which], unit, stretch)
