"""The latest values of a measure, and their ranks."""

import numpy as np

from streamdml.base.storage.saved import Array, Saved


class RecentValues(Saved):
    """A ring of numbers."""

    saved = {"count": int, "values": Array(None, used=lambda own: own.values[: own.count])}

    def __init__(self, size: int) -> None:
        self._size, self.count, self.values = size, 0, np.zeros(size)

    def restored(self) -> None:
        if len(self.values) != min(self.count, self._size):
            raise ValueError("the recent values do not match their count")
        self.values = np.pad(self.values, (0, self._size - len(self.values)))

    def add(self, value: float) -> None:
        self.values[self.count % self._size] = value
        self.count += 1

    def share_below(self, value: float) -> float:
        return int(np.count_nonzero((held := self.values[: self.count]) < value)) / (len(held) or 1)

    def middle(self, share: float) -> tuple[float, float]:
        """Return bounds that the next value falls between with this chance, as far as it has any.

        They are the conformal ones (Lei et al. 2018), and infinite while it is empty.
        """
        if not len(values := np.sort(self.values[: self.count])):
            return -np.inf, np.inf
        outside = max(round((1 - share) / 2 * (len(values) + 1)), 1)
        return values.item(outside - 1), values.item(-outside)
