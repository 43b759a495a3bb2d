"""The preconditioned gradient step that LMNN and NCA share."""

import math

from streamdml.compiled.contrast import add_subspace_gradient, cut_pulls, take_step
from streamdml.compiled.jit import inlined
from streamdml.compiled.layout import EmbeddingArrays
from streamdml.compiled.updates import LEFT, RIGHT


@inlined
def descend(arrays: EmbeddingArrays, count: int, rate: float, is_confined: bool) -> None:
    """Step down a loss whose derivatives by the squared distances are `slopes`.

        G = Σ slope · u uᵀ        L ← (I - ηG) L

    `2GL` is the gradient by L times M, so the step is the same in any units of the features.
    `η = rate / s`, where s is the mean squared distance of the pulled or of the pushed points,
    whichever is larger. Each side's slopes add up to 1 at most, so `η‖G‖ ≤ rate < 1`.
    """
    slopes, squares, size = arrays.slopes, arrays.squares, 0.0
    for sign in (1.0, -1.0):
        mass = moment = 0.0
        for t in range(count):
            if sign * slopes[t] > 0:
                mass += slopes[t]
                moment += slopes[t] * squares[t]
        if mass:
            size = max(size, moment / mass)

    left, right, terms = arrays.terms[LEFT], arrays.terms[RIGHT], 0
    for t in range(count):
        if slopes[t] == 0:
            continue
        stretch, to_unit = -rate * slopes[t] * (squares[t] / size), 1 / math.sqrt(squares[t])
        for r in range(len(arrays.components)):
            left[terms, r] = to_unit * arrays.images[t, r]
            right[terms, r] = stretch * left[terms, r]
        if arrays.subspace_gradient.size:
            add_subspace_gradient(arrays, arrays.differences[t], left[terms], stretch)
        terms += 1
    if is_confined:
        cut_pulls(arrays, terms)
    take_step(arrays, terms)
