"""Discriminant adaptive nearest neighbours (Hastie and Tibshirani 1996): a metric a query."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdml.compiled.jit import allocating, kernel
from streamdml.compiled.layout import FARTHEST, Floats, Singles, Slots
from streamdml.compiled.search import at_most, kth_least
from streamdml.compiled.selection import nearest

_BLOCK = 512
_TINY = 1e-12
_LEAST_SHRINKAGE = 1e-4  # W is summed in single precision.
_PRIOR_ROWS = 3  # By default the sphere weighs as much in W as this many rows a feature.


class Stored(NamedTuple):
    """The first `filled` of some rows, whose features are of about size 1."""

    points: Singles
    columns: Singles  # the same, transposed for a quick scan
    labels: Slots  # from 0, and under `classes`
    filled: int
    classes: int


class Rule(NamedTuple):
    """DANN's options, as its loops take them."""

    size: int
    epsilon: float
    shrinkage: float  # or, if negative, by the size of the neighbourhood
    diagonal: bool
    rounds: int


class _Local(NamedTuple):
    """A local metric: vᵀΣv = ‖v · across‖² + ‖v · along‖². The second part is ≥ `least` · ‖v‖²."""

    across: Singles
    along: Singles
    least: float


def singles(points: Floats) -> Singles:
    return np.ascontiguousarray(np.clip(points, -FARTHEST, FARTHEST), np.float32)


def stored(points: Floats, labels: Any) -> Stored:
    codes = labels.astype(np.int64)
    return Stored(singles(points), singles(points.T), codes, len(points), int(codes.max()) + 1)


def neighborhood_size(rows: int, given: int | None) -> int:
    return min(max(rows // 5, 50) if given is None else int(given), rows)


def rule(
    rows: int, size: int | None, epsilon: float, shrinkage: float | None, diagonal: bool
) -> Rule:
    amount = -1.0 if shrinkage is None else float(shrinkage)
    return Rule(neighborhood_size(rows, size), float(epsilon), amount, bool(diagonal), 1)


@kernel
def scan_columns(mapped: Singles, rows: int, z: Singles) -> Singles:
    """Return the squared distance from `z` to each of the first `rows` columns of `mapped`."""
    squared = np.zeros(rows, np.float32)
    r = 0
    while r + 4 <= len(z):
        z0, z1, z2, z3 = z[r], z[r + 1], z[r + 2], z[r + 3]
        for i in range(rows):
            d0, d1 = mapped[r, i] - z0, mapped[r + 1, i] - z1
            d2, d3 = mapped[r + 2, i] - z2, mapped[r + 3, i] - z3
            squared[i] += d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
        r += 4
    while r < len(z):
        z0 = z[r]
        for i in range(rows):
            d0 = mapped[r, i] - z0
            squared[i] += d0 * d0
        r += 1
    return squared


@kernel
def neighbors(rows: Stored, queries: Singles, rule: Rule, wanted: int) -> Slots:
    """Return each query's nearest rows under its own metric, nearest first."""
    wanted = min(wanted, rows.filled)
    found = np.empty((len(queries), wanted), np.int64)
    for number in range(len(queries)):
        query = queries[number]
        plain = squared = scan_columns(rows.columns, rows.filled, query)
        for _ in range(rule.rounds - 1):
            metric = _local_metric(rows, squared, rule)
            squared = _squares(rows.points, np.arange(rows.filled), query, metric)
        metric = _local_metric(rows, squared, rule)
        slots = _candidates(rows.points, plain, query, metric, wanted)
        best = nearest(_squares(rows.points, slots, query, metric), wanted)
        for place in range(len(best)):
            found[number, place] = slots[best[place]]
    return found


@kernel
def mean_between(rows: Stored, centers: Singles, size: int) -> Floats:
    """Return the mean of B over the neighbourhoods of `centers`."""
    width = centers.shape[1]
    total = np.zeros((width, width))
    for center in centers:
        slots, weights = _tricube(scan_columns(rows.columns, rows.filled, center), size)
        spread = _class_means(rows, slots, weights)[1]
        total += spread.T @ spread
    return total / len(centers)


@allocating
def _candidates(
    points: Singles, plain: Singles, query: Singles, metric: _Local, wanted: int
) -> Slots:
    """Return the rows that may be nearest.

    A few near rows set a limit, which two cheap lower bounds put most of the rest over.
    """
    limit = kth_least(_squares(points, nearest(plain, 2 * wanted), query, metric), wanted)
    limit = np.float32(1.001 * limit + 1e-30)
    slots = at_most(plain, np.float32(limit / metric.least))
    bounds = _measure(points, slots, query, metric.across)
    for place in range(len(slots)):
        bounds[place] += metric.least * plain[np.uint64(slots[place])]
    slots = slots[at_most(bounds, limit)]
    return slots if len(slots) >= wanted else np.arange(len(plain))  # if the squares overflowed


@allocating
def _local_metric(rows: Stored, squared: Singles, rule: Rule) -> _Local:
    """Return Σ = W^-½ (W^-½ B W^-½ + εI) W^-½ = W⁻¹SᵀSW⁻¹ + ε R⁻ᵀR⁻¹, for
    B = SᵀS and W = RRᵀ.
    """
    slots, weights = _tricube(squared, rule.size)
    means, spread = _class_means(rows, slots, weights)
    within = _within(rows, slots, weights, means)
    level = _shrink(within, weights, rule)
    root = _inverse_cholesky(within)
    across = root.T @ (root @ spread.T) / math.sqrt(level)
    along = math.sqrt(rule.epsilon) * root.T.copy()
    square = (within @ within).ravel()
    widest = float(square @ square) ** 0.25  # (Σ λ⁴)^¼, a little over W's largest eigenvalue
    return _Local(across.astype(np.float32), along.astype(np.float32), rule.epsilon / widest)


@allocating
def _shrink(within: Floats, weights: Floats, rule: Rule) -> float:
    """Draw W toward a sphere, and divide it by its mean eigenvalue, which is returned."""
    width, level = len(within), 0.0
    for j in range(width):
        level += within[j, j] / width
    prior = _PRIOR_ROWS * width * (weights @ weights)  # over the rows that the weights amount to
    amount = prior / (prior + 1) if rule.shrinkage < 0 else rule.shrinkage
    amount, level = max(amount, _LEAST_SHRINKAGE) if level > _TINY else 1.0, max(level, _TINY)
    for j in range(width):
        for k in range(width):
            kept = 0.0 if rule.diagonal and j != k else (1 - amount) * within[j, k] / level
            within[j, k] = kept + amount * (j == k)
    return level


@allocating
def _inverse_cholesky(matrix: Floats) -> Floats:
    """Return R⁻¹, for the lower triangular R with RRᵀ = `matrix`. LAPACK is slower at this size."""
    width = len(matrix)
    root, inverse = np.zeros((width, width)), np.zeros((width, width))
    for i in range(width):
        inverse[i, i] = 1
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if j < i:
                factor = root[i, j] = rest / root[j, j]
                for k in range(j + 1):
                    inverse[i, k] -= factor * inverse[j, k]
            else:
                root[i, i] = math.sqrt(max(rest, _LEAST_SHRINKAGE / 2))
        for k in range(i + 1):
            inverse[i, k] /= root[i, i]
    return inverse


@allocating
def _tricube(squared: Singles, size: int) -> tuple[Slots, Floats]:
    """Return the nearest rows, and weights (1 - (d/h)³)³ that sum to 1."""
    farthest = kth_least(squared, size)
    slots = at_most(squared, farthest)
    # A little beyond the last row, or rows that all tie with it would have no weight.
    weights, radius, total = np.empty(len(slots)), 1.001 * farthest + 1e-30, 0.0
    for place in range(len(slots)):
        share = squared[np.uint64(slots[place])] / radius
        weights[place] = (1 - share * math.sqrt(share)) ** 3
        total += weights[place]
    for place in range(len(slots)):
        weights[place] /= total
    return slots, weights


@allocating
def _class_means(rows: Stored, slots: Slots, weights: Floats) -> tuple[Floats, Floats]:
    """Return each class's weighted mean, and a row a class that is present, S, with B = SᵀS."""
    points, width = rows.points, rows.points.shape[1]
    means, shares, center = np.zeros((rows.classes, width)), np.zeros(rows.classes), np.zeros(width)
    for place in range(len(slots)):
        slot, weight = np.uint64(slots[place]), weights[place]
        label = np.uint64(rows.labels[slot])
        shares[label] += weight
        for j in range(width):
            means[label, j] += weight * points[slot, j]
    spread, present = np.empty_like(means), np.int64(0)
    for number in range(rows.classes):
        for j in range(width if shares[number] else 0):
            center[j] += means[number, j]
            means[number, j] /= shares[number]
    for number in range(rows.classes):
        if shares[number]:
            for j in range(width):
                spread[present, j] = math.sqrt(shares[number]) * (means[number, j] - center[j])
            present += 1
    return means, spread[:present]


@allocating
def _within(rows: Stored, slots: Slots, weights: Floats, means: Floats) -> Floats:
    points, centers, width = rows.points, means.astype(np.float32), rows.points.shape[1]
    within = np.zeros((width, width))
    buffer = np.empty((min(_BLOCK, len(slots)), width), np.float32)
    for start in range(0, len(slots), _BLOCK):
        block = buffer[: min(_BLOCK, len(slots) - start)]
        for place in range(len(block)):
            slot = np.uint64(slots[start + place])
            root, label = (
                np.float32(math.sqrt(weights[start + place])),
                np.uint64(rows.labels[slot]),
            )
            for j in range(width):
                block[place, j] = root * (points[slot, j] - centers[label, j])
        within += block.T @ block
    return within


@allocating
def _squares(points: Singles, slots: Slots, query: Singles, metric: _Local) -> Singles:
    return _measure(points, slots, query, metric.across) + _measure(
        points, slots, query, metric.along
    )


@allocating
def _measure(points: Singles, slots: Slots, query: Singles, mapping: Singles) -> Singles:
    """Return ‖v · mapping‖² from the query to each of `slots`."""
    squared, width = np.empty(len(slots), np.float32), len(query)
    buffer = np.empty((min(_BLOCK, len(slots)), width), np.float32)
    for start in range(0, len(slots), _BLOCK):
        block = buffer[: min(_BLOCK, len(slots) - start)]
        for place in range(len(block)):
            slot = np.uint64(slots[start + place])
            for j in range(width):
                block[place, j] = points[slot, j] - query[j]
        mapped = block @ mapping
        for place in range(len(block)):
            total = np.float32(0)
            for j in range(mapped.shape[1]):
                total += mapped[place, j] * mapped[place, j]
            squared[start + place] = total if total < 1e38 else 1e38
    return squared
