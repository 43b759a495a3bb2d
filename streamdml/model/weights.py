"""The bound on the weights in a batch of evidence."""

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.tracking import HEAVIEST


def bounded_weights(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return positive weights, none above `HEAVIEST` times their lower median."""
    return np.minimum(weights, HEAVIEST * np.quantile(weights, 0.5, method="lower"))
