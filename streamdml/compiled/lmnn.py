"""Stochastic LMNN: Weinberger and Saul (2009), "Distance metric learning for large margin
nearest neighbor classification", one point's terms at a time."""

import numpy as np

from streamdml.compiled import contrast as contrasts
from streamdml.compiled.contrast import Contrast
from streamdml.compiled.gradient import descend
from streamdml.compiled.jit import entry, kernel
from streamdml.compiled.layout import Arrays, Floats
from streamdml.compiled.tracking import tick

TARGETS = 3
MARGIN = 0.5  # as a share of the targets' mean squared distance
PUSH = 0.97  # μ


@kernel
def slopes(squared: Floats, near: int) -> Floats:
    """Differentiate, over targets j and impostors l, with the margin held fixed:

    (1 - μ) mean(p_j) + μ mean(max(0, margin + p_j - p_l))
    """
    margin = 0.0
    for target in range(near):
        margin += MARGIN * squared[target] / near
    hinge = PUSH / (near * (len(squared) - near))
    slope = np.zeros(len(squared))
    for target in range(near):
        slope[target] = (1 - PUSH) / near
        for impostor in range(near, len(squared)):
            if margin + squared[target] > squared[impostor]:
                slope[target] += hinge
                slope[impostor] -= hinge
    return slope


@entry
def learn_labeled(arrays: Arrays, x: Floats, label: int, weight: float, rate: float) -> bool:
    contrast = contrasts.of_labeled(arrays, x, label, weight, TARGETS)
    return _step(arrays, contrast, weight * rate, contrasts.LABEL_PRIOR)


@entry
def learn_triplet(arrays: Arrays, points: Floats, rate: float) -> bool:
    return _step(arrays, contrasts.of_triplet(arrays, points), rate, contrasts.CONSTRAINT_PRIOR)


@kernel
def _step(arrays: Arrays, contrast: Contrast, rate: float, prior: float) -> bool:
    if contrasts.is_usable(contrast):
        rate = contrasts.next_rate(arrays, rate, prior)
        descend(arrays, contrast, slopes(contrast.squared, contrast.near), rate)
    return tick(arrays)
