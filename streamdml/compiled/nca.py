"""Stochastic NCA: Goldberger, Roweis, Hinton and Salakhutdinov (2004), "Neighbourhood components
analysis", one point's term at a time."""

import math

from streamdml.compiled import contrast as contrasts
from streamdml.compiled.gradient import descend
from streamdml.compiled.jit import entry, exact, inlined
from streamdml.compiled.layout import EmbeddingArrays, Floats, IndexArrays
from streamdml.compiled.tracking import observe_weight, tick

CANDIDATES = 4  # of the point's class, and as many of the rest: farther rows have little say
TEMPERATURE = 0.4  # as a share of the nearer side's mean squared distance
NEGLIGIBLE = 0.01  # a chance of error that is not worth a step


# Were its sums free to be reordered, they would round by how far apart the two arrays lie.
@exact
def differentiate(squared: Floats, near: int, slope: Floats) -> None:
    """Write the slopes of `-T log P`, with the temperature T held fixed:

        P_j ∝ exp(-p_j / T)        P = Σ P_j over the point's own class

    The slope is `P_j / P - P_j` in the point's class, and `-P_j` outside it.
    """
    count = len(squared)
    same_mean = other_mean = 0.0
    same_least = other_least = math.inf
    for j in range(near):
        same_mean += squared[j] / near
        same_least = min(same_least, squared[j])
    for j in range(near, count):
        other_mean += squared[j] / (count - near)
        other_least = min(other_least, squared[j])
    temperature = TEMPERATURE * min(same_mean, other_mean)

    # Each side is summed relative to its own nearest point, so that neither sum underflows.
    same_sum = other_sum = 0.0
    for j in range(near):
        slope[j] = math.exp((same_least - squared[j]) / temperature)
        same_sum += slope[j]
    for j in range(near, count):
        slope[j] = math.exp((other_least - squared[j]) / temperature)
        other_sum += slope[j]
    odds = same_sum / other_sum * math.exp(min((other_least - same_least) / temperature, 50.0))
    error = 1 / (1 + odds)
    if error < NEGLIGIBLE:
        error = 0.0
    for j in range(count):
        slope[j] *= error / same_sum if j < near else -error / other_sum


@entry
def learn_labeled(
    arrays: EmbeddingArrays,
    index: IndexArrays,
    packed: bytes,
    label: float,
    weight: float,
    rate: float,
) -> bool:
    near, count = contrasts.of_labeled(arrays, index, packed, label, CANDIDATES)
    rate *= observe_weight(arrays, weight)
    is_confined = contrasts.is_confined(arrays, index, count)
    return step(arrays, near, count, rate, contrasts.LABEL_PRIOR, is_confined)


@entry
def learn_triplet(arrays: EmbeddingArrays, points: Floats, weight: float, rate: float) -> bool:
    contrasts.of_triplet(arrays, points)
    rate *= observe_weight(arrays, weight)
    return step(arrays, 1, 2, rate, contrasts.CONSTRAINT_PRIOR, False)


@inlined
def step(
    arrays: EmbeddingArrays, near: int, count: int, rate: float, prior: float, is_confined: bool
) -> bool:
    if contrasts.is_usable(arrays, near, count):
        differentiate(arrays.squares[:count], near, arrays.slopes)
        descend(arrays, count, contrasts.next_rate(arrays, rate, prior), is_confined)
    return tick(arrays)
