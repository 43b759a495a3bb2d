"""What ITML, LMNN and NCA learn from: an anchor against points that should be near and far."""

import math
from typing import NamedTuple

import numpy as np

from streamdml.compiled.jit import kernel, whole
from streamdml.compiled.layout import Arrays, Column, Floats, Singles, Slots, Tally, Vote
from streamdml.compiled.mapping import dot, multiply, subtract, usable
from streamdml.compiled.tracking import measure_pair, observe
from streamdml.compiled.window import locate, measure_random_pair, nearest, scan, store

# How hard the prior pulls, per unit of learning. A label is compared with its nearest rows, which
# keeps every useful direction in play. Given pairs and triplets are often far apart, and left
# alone they flatten the metric onto the few directions that separate whole classes.
LABEL_PRIOR = 0.003
CONSTRAINT_PRIOR = 0.08

# No single step changes a distance by more than about this share, whatever its weight.
LARGEST_RATE = 0.5


class Contrast(NamedTuple):
    """Differences from one anchor: first `near` that should be short, then the others."""

    raw: Floats  # (m, d): v; only a low-rank learner needs it, and others may get (m, 0)
    mapped: Floats  # (m, k): u
    squared: Floats  # (m,): p
    near: int


@kernel
def next_rate(arrays: Arrays, rate: float, prior: float) -> float:
    """Return the size of this step. It falls as 1/√t, to a floor that lets it follow drift."""
    rank, tally = len(arrays.components), arrays.tally
    rate = min(rate * max(1 / math.sqrt(1 + tally[Tally.STEPS] / (10 * rank)), 0.05), LARGEST_RATE)
    tally[Tally.STEPS] += 1
    tally[Tally.SHRINKAGE] += prior * rate / rank
    return rate


@kernel
def is_usable(contrast: Contrast) -> bool:
    """Both kinds of point are there, and none coincides with the anchor."""
    for squared in contrast.squared:
        if not usable(squared):
            return False
    return 0 < contrast.near < len(contrast.squared)


@kernel
def of_points(arrays: Arrays, points: Floats, near: int) -> Contrast:
    """Contrast the first of `points` with the others."""
    count, (rank, width) = len(points) - 1, arrays.components.shape
    contrast = Contrast(np.empty((count, width)), np.empty((count, rank)), np.empty(count), near)
    for point in points:
        _observe(arrays, point)
    for t in range(count):
        subtract(arrays.columns, points[0], points[t + 1], contrast.raw[t])
        multiply(arrays.components, contrast.raw[t], contrast.mapped[t])
        contrast.squared[t] = dot(contrast.mapped[t], contrast.mapped[t])
    return contrast


@kernel
def of_triplet(arrays: Arrays, points: Floats) -> Contrast:
    contrast = of_points(arrays, points, whole(1))
    for t in range(2):
        measure_pair(arrays, t == 0, contrast.squared[t])
    return contrast


@kernel
def of_labeled(arrays: Arrays, x: Floats, label: int, weight: float, wanted: int) -> Contrast:
    """Store a row, and contrast it with the `wanted` nearest of its own class and of the rest."""
    _observe(arrays, x)
    z = locate(arrays, x)
    slots, near = _nearest_by_class(arrays, z, label, wanted)
    count, unzoom = len(slots), 1 / arrays.tally[Tally.ZOOM]
    raw = np.empty((count, arrays.tilt.shape[1]))
    contrast = Contrast(raw, np.empty((count, len(z))), np.zeros(count), near)
    for t in range(count):
        if raw.size:
            subtract(arrays.columns, x, arrays.raw[slots[t]], raw[t])
        for r in range(len(z)):
            u = unzoom * (z[r] - arrays.mapped[r, slots[t]])
            contrast.mapped[t, r] = u
            contrast.squared[t] += u * u
    measure_random_pair(arrays, z, label)
    store(arrays, x, z, label, weight)
    return contrast


@kernel
def note_tilt(arrays: Arrays, raw: Floats, direction: Floats, stretch: float) -> None:
    """Add one term, `stretch · direction · vᵀ` on scaled features, to the plain gradient.

    Multiplying L from the left never changes its row space, so at low rank this is what moves it.
    """
    tilt = arrays.tilt
    scaled = np.empty(tilt.shape[1])
    for j in range(len(scaled)):
        scaled[j] = stretch * min(max(raw[j] / arrays.columns[Column.SCALE, j], -10.0), 10.0)
    for r in range(len(tilt)):
        along = direction[r]
        for j in range(len(scaled)):
            tilt[r, j] += along * scaled[j]


@kernel
def _observe(arrays: Arrays, x: Floats) -> None:
    if observe(arrays, x):  # Until a refresh, that feature would drown the others.
        arrays.tally[Tally.REFRESH_AT] = 0


@kernel
def _nearest_by_class(arrays: Arrays, z: Singles, label: int, wanted: int) -> tuple[Slots, int]:
    """Return the nearest slots with `label`, then those without, and how many have it."""
    same = scan(arrays, z)
    # What is left of a duplicate's distance is rounding error, and points nowhere.
    rounding, never = np.float32(0), np.float32(np.inf)
    for coordinate in z:
        rounding += np.float32(1e-10) * coordinate * coordinate
    other, labels = np.empty(len(same), np.float32), arrays.votes[Vote.LABEL]
    for slot in range(len(same)):
        squared = same[slot] if same[slot] > rounding else never
        agrees = labels[slot] == label
        same[slot] = squared if agrees else never
        other[slot] = never if agrees else squared

    slots, count, near = np.empty(2 * wanted, np.int64), 0, 0
    for side in (same, other):
        near = count
        for slot in nearest(side, wanted):
            if side[slot] < never:
                slots[count] = slot
                count += 1
    return slots[:count], near
