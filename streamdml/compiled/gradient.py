"""The preconditioned gradient step that LMNN and NCA share."""

import math

import numpy as np

from streamdml.compiled.contrast import Contrast, note_tilt
from streamdml.compiled.jit import kernel, whole
from streamdml.compiled.layout import Arrays, Floats
from streamdml.compiled.mapping import bend


@kernel
def descend(arrays: Arrays, contrast: Contrast, slopes: Floats, rate: float) -> None:
    """Step down a loss whose derivatives by the squared distances are `slopes`.

        G = Σ slope · u uᵀ        L ← (I - ηG) L

    `2GL` is the gradient by L times M, so the step is the same in any units of the features.
    `η = rate / s`, where s is the mean squared distance of the pulled or of the pushed points,
    whichever is larger. Each side's slopes add up to 1 at most, so `η‖G‖ ≤ rate < 1`.
    """
    size = 0.0
    for sign in (1.0, -1.0):
        mass = moment = 0.0
        for t in range(len(slopes)):
            if sign * slopes[t] > 0:
                mass += slopes[t]
                moment += slopes[t] * contrast.squared[t]
        if mass:
            size = max(size, moment / mass)

    left, right = np.empty(contrast.mapped.shape), np.empty(contrast.mapped.shape)
    terms = whole(0)
    for t in range(len(slopes)):
        if slopes[t] == 0:
            continue
        stretch = -rate * slopes[t] * (contrast.squared[t] / size)
        to_unit = 1 / math.sqrt(contrast.squared[t])
        for r in range(len(arrays.components)):
            left[terms, r] = to_unit * contrast.mapped[t, r]
            right[terms, r] = stretch * left[terms, r]
        if arrays.tilt.size:
            note_tilt(arrays, contrast.raw[t], left[terms], stretch)
        terms += 1
    bend(arrays, left, right, terms)
