"""The bound on the weights of evidence."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import typed
from streamdml.compiled.tracking import HEAVIEST, PRIOR_WEIGHTS, WEIGHT_MEMORY


def bounded_weights(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return positive weights, none above `HEAVIEST` times their lower median."""
    return np.minimum(weights, HEAVIEST * np.quantile(weights, 0.5, method="lower"))


class UsualWeight:
    """The usual weight of an event, a clipped running mean, as `compiled.tracking` keeps it."""

    def __init__(self, count: int = 0, usual: float = 1.0) -> None:
        self._count, self.usual = count, usual

    def bounded(self, weight: float) -> float:
        return min(weight, HEAVIEST * self.usual)

    def relative(self, weight: float) -> float:
        """Count an event's weight, and return it in usual ones, up to `HEAVIEST`."""
        self._count += 1
        horizon = min(self._count + PRIOR_WEIGHTS, WEIGHT_MEMORY)
        self.usual += (min(weight, 4 * self.usual) - self.usual) / horizon
        return min(weight / self.usual, HEAVIEST)

    def to_json(self) -> list[float]:
        return [self._count, self.usual]

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        return cls(*typed(saved, tuple[int, float]))
