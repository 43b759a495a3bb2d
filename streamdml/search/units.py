"""The usual sizes of scores, distances and weights, which free a ranker from their units."""

import math
from enum import IntEnum

import numpy as np

from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled.tracking import HEAVIEST

SMALLEST = 1e-150
_MEMORY = 1000  # observations
_PRIOR_WEIGHTS = 32
_ORDER_SPREAD = 0.7  # that of log(rank) in a list of ten


class Unit(IntEnum):
    """What is measured in the lists that are shown."""

    SCORES = 0  # their spread
    # 1 is free.
    MEAN_SQUARE = 2
    VECTORS = 3  # their spread
    WEIGHT = 4  # of an impression
    CLICK_WEIGHT = 5


class Units(Saved):
    """A running geometric mean of each size, which no single value moves far."""

    saved = {"table": Array(max(Unit) + 1, 2)}

    def __init__(self) -> None:
        self.table = np.zeros((max(Unit) + 1, 2))  # the mean of the logarithms, and their count
        self.table[[Unit.WEIGHT, Unit.CLICK_WEIGHT], 1] = _PRIOR_WEIGHTS

    def __getitem__(self, unit: Unit) -> float:
        return math.exp(self.table.item(unit, 0))

    def of_own(self, scores: object) -> float:
        """Return the usual spread of the user's scores, or of those that their order stands for."""
        return _ORDER_SPREAD if scores is None else self[Unit.SCORES]

    def observe(self, unit: Unit, size: float) -> None:
        if size > SMALLEST:
            mean, count = self.table[unit].tolist()
            change = math.log(size) - mean
            change = min(max(change, -3), 3) if count > 20 else change
            self.table[unit] = mean + change / (count + 1), min(count + 1, _MEMORY)

    def relative_weight(self, unit: Unit, weight: float) -> float:
        """Observe a weight, and return it in usual ones, up to `HEAVIEST`."""
        usual = self[unit]
        self.observe(unit, weight)
        return min(weight / usual, HEAVIEST)
