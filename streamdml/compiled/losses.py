"""Batch losses of mapped rows `Z`, with their gradients by `Z`. An index of -1 is padding.

A loss has the terms of the rows from `first` to `stop`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import inlined, kernel

Floats = NDArray[np.float64]
Rows = NDArray[np.int32]

# A row with under this share of a softmax adds nothing to the gradient that would matter.
_NEGLIGIBLE = 1e-9


@inlined
def _squared(Z: Floats, i: int, j: int) -> float:
    total = 0.0
    for axis in range(Z.shape[1]):
        total += (Z[np.uint64(i), axis] - Z[np.uint64(j), axis]) ** 2
    return total


@inlined
def _add_slope(gradient: Floats, Z: Floats, i: int, j: int, slope: float) -> None:
    """Add the gradient of `slope · ‖z_i - z_j‖²`."""
    first, second = np.uint64(i), np.uint64(j)
    for axis in range(Z.shape[1]):
        gradient[first, axis] += 2 * slope * (Z[first, axis] - Z[second, axis])
    for axis in range(Z.shape[1]):
        gradient[second, axis] -= 2 * slope * (Z[first, axis] - Z[second, axis])


@kernel
def squared_distances(Z: Floats, pairs: Rows) -> Floats:
    squares = np.empty(len(pairs))
    for number in range(len(pairs)):
        squares[number] = _squared(Z, pairs[number, 0], pairs[number, 1])
    return squares


@kernel
def pair_gradient(Z: Floats, pairs: Rows, slopes: Floats) -> Floats:
    """Return the gradient of a loss whose derivative by each pair's square is in `slopes`."""
    gradient = np.zeros(Z.shape)
    for number in range(len(pairs)):
        if slopes[number]:
            _add_slope(gradient, Z, pairs[number, 0], pairs[number, 1], slopes[number])
    return gradient


@kernel
def margin_loss(
    Z: Floats,
    targets: Rows,
    starts: NDArray[np.int64],
    impostors: Rows,
    pulls: Floats,
    push: float,
    first: int,
    stop: int,
) -> tuple[float, Floats]:
    """LMNN (Weinberger and Saul 2009): (1-μ) Σ p_ij + μ Σ max(0, 1 + p_ij - p_il).

    Row i has the targets j in `targets[i]`, and the impostors l from `starts[i]` on. μ is `push`,
    and `pulls[i]` stands for 1 - μ.
    """
    loss, gradient = 0.0, np.zeros(Z.shape)
    margins, slopes = np.empty(targets.shape[1]), np.empty(targets.shape[1])
    for i in range(first, stop):
        count, widest = 0, 0.0
        while count < targets.shape[1] and targets[i, count] >= 0:
            square = _squared(Z, i, targets[i, count])
            loss += pulls[i] * square
            margins[count], slopes[count], widest = 1 + square, pulls[i], max(widest, 1 + square)
            count += 1
        for place in range(starts[i], starts[i + 1]):
            square, slope = _squared(Z, i, impostors[place]), 0.0
            if square < widest:
                for j in range(count):
                    if square < margins[j]:
                        loss += push * (margins[j] - square)
                        slopes[j] += push
                        slope -= push
                _add_slope(gradient, Z, i, impostors[place], slope)
        for j in range(count):
            _add_slope(gradient, Z, i, targets[i, j], slopes[j])
    return loss, gradient


@kernel
def softmax_loss(
    Z: Floats, candidates: Rows, own: int, floor: float, first: int, stop: int
) -> tuple[float, Floats]:
    """NCA (Goldberger et al. 2004): -Σ log(P_i + floor), with P_ij ∝ exp(-p_ij).

    The first `own` of a row's `candidates` are of its class, and P_i is their share. With
    ∂P_i/∂p_ij = P_ij (P_i - [j is of i's class]).
    """
    loss, gradient = 0.0, np.zeros(Z.shape)
    width = candidates.shape[1]
    weights = np.empty(width)
    for i in range(first, stop):
        if candidates[i, 0] < 0:  # It is alone in its class.
            continue
        least = np.inf
        for place in range(width):
            j = candidates[i, place]
            weights[place] = _squared(Z, i, j) if j >= 0 else np.inf
            least = min(least, weights[place])
        right = total = 0.0
        for place in range(width):
            weights[place] = math.exp(least - weights[place]) if weights[place] < least + 30 else 0
            total += weights[place]
            right += weights[place] if place < own else 0.0
        chance = right / total
        loss -= math.log((chance + floor) / (1 + floor))
        for place in range(width):
            slope = weights[place] / total * ((place < own) - chance) / (chance + floor)
            if abs(slope) > _NEGLIGIBLE:
                _add_slope(gradient, Z, i, candidates[i, place], slope)
    return loss, gradient


@kernel
def kernel_regression_loss(
    Z: Floats, candidates: Rows, targets: Floats, first: int, stop: int
) -> tuple[float, Floats]:
    """MLKR (Weinberger and Tesauro 2007): Σ (y_i - ŷ_i)², with ŷ_i = Σ P_ij y_j, P_ij ∝ exp(-p_ij).

    Every row has all of its `candidates`. With ∂ŷ_i/∂p_ij = P_ij (ŷ_i - y_j).
    """
    loss, gradient = 0.0, np.zeros(Z.shape)
    weights = np.empty(candidates.shape[1])
    for i in range(first, stop):
        for place, j in enumerate(candidates[i]):
            weights[place] = _squared(Z, i, j)
        least, total, moment = weights.min(), 0.0, 0.0
        for place, j in enumerate(candidates[i]):
            weights[place] = math.exp(least - weights[place]) if weights[place] < least + 30 else 0
            total, moment = total + weights[place], moment + weights[place] * targets[j]
        estimate = moment / total
        loss += (estimate - targets[i]) ** 2
        for place, j in enumerate(candidates[i]):
            if weights[place] > _NEGLIGIBLE:
                slope = 2 * (estimate - targets[i]) * (estimate - targets[j])
                _add_slope(gradient, Z, i, j, slope * weights[place] / total)
    return loss, gradient
