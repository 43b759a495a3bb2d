"""k-NN under a distance that is not learned, in NumPy and with none of streamdml's code."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray


class FixedKNN:
    """Five of the last 1,000 rows vote, each by one over its distance.

    That is Euclidean after `components`, or on features over their standard deviations so far.
    """

    def __init__(self, components: NDArray | None = None, *, standardizes: bool = False) -> None:
        self._components, self._standardizes = components, standardizes
        self._labels: list[Any] = [None] * 1000
        self._count, self._mean, self._squares = 0, 0.0, 0.0

    def _row(self, x: Any) -> NDArray:
        row = np.array(list(x.values()) if isinstance(x, dict) else x, np.float64)
        return row if self._components is None else self._components @ row

    def learn_one(self, x: Any, y: Any) -> None:
        row, slot = self._row(x), self._count % len(self._labels)
        if not self._count:
            self._rows = np.empty((len(self._labels), len(row)))
        self._rows[slot], self._labels[slot], self._count = row, y, self._count + 1
        delta = row - self._mean
        self._mean += delta / self._count
        self._squares += delta * (row - self._mean)

    def predict_one(self, x: Any) -> Any:
        if not self._count:
            return None
        gaps = np.square(self._rows[: self._count] - self._row(x))
        if self._standardizes:
            distances = gaps @ (1 / np.where(self._squares > 0, self._squares, np.inf))
        else:
            distances = gaps.sum(axis=1)
        votes: Counter[Any] = Counter()
        for slot in np.argpartition(distances, min(4, len(distances) - 1))[:5]:
            votes[self._labels[slot]] += 1 / (distances[slot] ** 0.5 + 1e-20)
        return votes.most_common(1)[0][0]


def euclideans() -> list[FixedKNN]:
    """Return k-NN on the features as they are, and on standardised ones."""
    return [FixedKNN(), FixedKNN(standardizes=True)]
