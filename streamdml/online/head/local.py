"""The head of DANN, which fits a metric around each point before its neighbours vote."""

from collections.abc import Callable

import numpy as np

from streamdml.compiled import dann
from streamdml.compiled.index import CENTER, SCALE
from streamdml.online.head.classes import ClassHead


class LocalHead(ClassHead):
    """A plain vote under a local LDA of the scaled rows, in which a nearer row counts for more."""

    rule: Callable[[int], dann.Rule]  # for so many rows

    def point_probabilities(self, point: bytes | None, late: bool, ordered: bool) -> list[float]:
        if point is None:
            return super().point_probabilities(point, late, ordered)
        arrays, count, classes = self._index.arrays, self._index.window_rows, len(self.labels)
        codes, slots = self._index.targets().astype(np.int64), np.arange(count)
        if count and (width := self._index.inputs):
            points = arrays.scaled.transpose(0, 2, 1).reshape(-1, width).copy()
            rows = dann.Stored(points, points.T.copy(), codes, count, classes)
            query = (np.frombuffer(point) - arrays.units[CENTER]) / arrays.units[SCALE]
            query[np.isnan(query) | ~points.any(axis=0)] = 0  # A constant has no spread.
            slots = dann.neighbors(
                rows, dann.singles(query[None]), self.rule(count), self.n_neighbors
            )[0]
        votes = np.bincount(codes[slots], np.arange(1, len(slots) + 1) ** -0.5, classes)
        return (votes / (votes.sum() or 1)).tolist()  # type: ignore[no-any-return]
