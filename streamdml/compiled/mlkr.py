"""Stochastic MLKR: Weinberger and Tesauro (2007), "Metric learning for kernel regression", one
row's squared error at a time. Over its nearest rows j, with weights a_j,

    w_j ∝ a_j exp(-p_j / T)        ŷ = Σ w_j y_j        e = y - ŷ
    s_j = e w_j (y_j - ŷ) / mean(e²)        G = Σ s_j u_j u_jᵀ / T        L ← (I - ηG) L

The temperature T follows the mean p of the nearest ten, so the slope through T is in G too.
"""

import math

from streamdml.compiled import contrast as contrasts
from streamdml.compiled import index as indexing
from streamdml.compiled.jit import entry, exact, inlined
from streamdml.compiled.layout import (
    MOST_TERMS,
    Cache,
    Count,
    EmbeddingArrays,
    Floats,
    IndexArrays,
    Row,
    Scalar,
)
from streamdml.compiled.mapping import subtract
from streamdml.compiled.tracking import observe_weight, tick
from streamdml.compiled.updates import LEFT, RIGHT

JUDGED_FROM = 12  # rows. Nothing is learned from fewer, as any of them may be an outlier.
NEIGHBORS, NEAREST = 20, 10
TEMPERATURE = 0.35  # as a share of the mean p of the NEAREST
THROUGH_TEMPERATURE = 0.8  # the share of that slope that is followed: all of it overshoots
SQUARES, TARGETS, WEIGHTS, SLOPES = range(4)  # the rows of `near`
LAG = 0.12  # Its steps are noisy, and an index gains nothing by following them closely.
_PRIOR = 0.008
_RATE, _LONGEST_SUM, _LONGEST_STEP = 1.3, 3.3, 0.9
_SLOW_MEMORY, _QUICK_MEMORY, _FAR_APART = 300, 16, 100.0


@exact
def observe_error(errors: Floats, error: float) -> float:
    """Count an error in `errors`: their number, and a slow and a quick mean of their squares.

    After a spell of huge errors the slow one falls with the quick. Return the factor of that fall.
    """
    errors[0] += 1
    square = min(error * error, _FAR_APART * errors[1]) if errors[1] else error * error
    errors[1] += (square - errors[1]) / min(errors[0], _SLOW_MEMORY)
    errors[2] += (square - errors[2]) / min(errors[0], _QUICK_MEMORY)
    fall = _FAR_APART * errors[2] / errors[1] if errors[1] > _FAR_APART * errors[2] else 1.0
    errors[1] *= fall
    return float(fall)


@exact
def differentiate(near: Floats, count: int, target: float, errors: Floats) -> None:
    """Write the slope of `e² / 2 mean(e²)` by each log p, for rows in order of distance."""
    squares, targets, slopes = near[SQUARES], near[TARGETS], near[SLOPES]
    nearest, temperature, total, moment, through = min(count, NEAREST), 0.0, 0.0, 0.0, 0.0
    for j in range(nearest):
        temperature += TEMPERATURE * squares[j] / nearest
    for j in range(count):
        slopes[j] = near[WEIGHTS, j] * math.exp((squares[0] - squares[j]) / temperature)
        total, moment = total + slopes[j], moment + slopes[j] * (targets[j] - targets[0])
    shift = moment / total
    error = target - targets[0] - shift
    if error:
        observe_error(errors, error)
    for j in range(count):
        slope = (
            error / max(errors[1], 1e-300) * slopes[j] / total * (targets[j] - targets[0] - shift)
        )
        slopes[j] = min(max(slope, -1.0), 1.0) * squares[j] / temperature
        through += THROUGH_TEMPERATURE * slopes[j]
    for j in range(nearest):
        slopes[j] -= through * TEMPERATURE * squares[j] / nearest / temperature


@entry
def learn_labeled(
    arrays: EmbeddingArrays,
    index: IndexArrays,
    packed: bytes,
    target: float,
    weight: float,
    rate: float,
) -> bool:
    errors, near = arrays.scalars[Scalar.ERRORS.value :], arrays.along
    indexing.measure(index, packed, 0)
    contrasts.observe_row(arrays, index, target)
    if weight > 0:
        rate *= observe_weight(arrays, weight)
        count = _gather(index, near) if index.counts[Count.ROWS] >= JUDGED_FROM else 0
        if count > 1 and near[SQUARES, min(count, NEAREST) - 1] > index.cache[Cache.ROUNDING]:
            differentiate(near, count, target, errors)
            rate = contrasts.next_rate(arrays, rate, _PRIOR)
            terms = _write_step(arrays, index, near, count, rate)
            if contrasts.is_confined(arrays, index, min(count, NEAREST)):
                contrasts.cut_pulls(arrays, terms)
            contrasts.take_step(arrays, terms)
    return tick(arrays)


@inlined
def _gather(index: IndexArrays, near: Floats) -> int:
    """Fill `near` and `slots` with the window's nearest rows that have a say. Return how many."""
    count = 0
    for slot in index.slots[: indexing.nearest(index, False, NEIGHBORS)]:
        if index.rows[Row.WEIGHT, slot] > 0 and index.distances[slot] < math.inf:
            near[SQUARES, count] = index.distances[slot]
            near[TARGETS, count] = index.rows[Row.TARGET, slot]
            near[WEIGHTS, count] = index.rows[Row.WEIGHT, slot]
            index.slots[count], count = slot, count + 1
    return count


@inlined
def _write_step(
    arrays: EmbeddingArrays, index: IndexArrays, near: Floats, count: int, rate: float
) -> int:
    """Write the largest terms of `-ηG`, and return how many. η is cut to keep `I - ηG` positive."""
    slopes, total, pulls, terms = near[SLOPES], 1e-300, 1e-300, 0
    left, right = arrays.terms[LEFT], arrays.terms[RIGHT]
    for j in range(count):
        total, pulls = total + abs(slopes[j]), pulls + max(slopes[j], 0.0)
    rate = min(_RATE * rate * min(_LONGEST_SUM / total, 1.0), _LONGEST_STEP / pulls)
    for _ in range(min(count, MOST_TERMS)):
        best = 0
        for j in range(count):
            best = j if abs(slopes[j]) > abs(slopes[best]) else best
        stretch, slot, slopes[best] = -rate * slopes[best], index.slots[best], 0.0
        if stretch == 0 or near[SQUARES, best] <= index.cache[Cache.ROUNDING]:
            continue
        to_unit = 1 / math.sqrt(max(indexing.offset(index, slot, left[terms]), 1e-300))
        for r in range(len(arrays.components)):
            left[terms, r] *= to_unit
            right[terms, r] = stretch * left[terms, r]
        if arrays.subspace_gradient.size:
            subtract(
                arrays.columns,
                index.cache[indexing.POINT :],
                index.raw[slot],
                arrays.differences[0],
            )
            contrasts.add_subspace_gradient(arrays, arrays.differences[0], left[terms], stretch)
        terms += 1
    return terms
