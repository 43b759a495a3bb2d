"""Stochastic LMNN: Weinberger and Saul (2009), "Distance metric learning for large margin
nearest neighbor classification", one point's terms at a time."""

from streamdml.compiled import contrast as contrasts
from streamdml.compiled.gradient import descend
from streamdml.compiled.jit import entry, inlined
from streamdml.compiled.layout import EmbeddingArrays, Floats, IndexArrays
from streamdml.compiled.tracking import observe_weight, tick

TARGETS = 3
MARGIN = 0.5  # as a share of the targets' mean squared distance
PUSH = 0.97  # μ


@inlined
def differentiate(squared: Floats, near: int, slope: Floats) -> None:
    """Write the slopes, over targets j and impostors l, with the margin held fixed:

    (1 - μ) mean(p_j) + μ mean(max(0, margin + p_j - p_l))
    """
    margin = 0.0
    for target in range(near):
        margin += MARGIN * squared[target] / near
    hinge = PUSH / (near * (len(squared) - near))
    for impostor in range(near, len(squared)):
        slope[impostor] = 0
    for target in range(near):
        slope[target] = (1 - PUSH) / near
        for impostor in range(near, len(squared)):
            if margin + squared[target] > squared[impostor]:
                slope[target] += hinge
                slope[impostor] -= hinge


@entry
def learn_labeled(
    arrays: EmbeddingArrays,
    index: IndexArrays,
    packed: bytes,
    label: float,
    weight: float,
    rate: float,
) -> bool:
    near, count = contrasts.of_labeled(arrays, index, packed, label, TARGETS)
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
