"""The candidates that learn nothing: Euclidean distances, and metrics that are held as they are."""

import numpy as np

from streamdml.compiled import fixed, scaling
from streamdml.compiled.layout import Column, DistanceStat, Floats, Scalar
from streamdml.online import space
from streamdml.online.base import OnlineLearner

_REFRESH_EVERY = 512
_DISTANCES_A_UNIT = 8


class Frozen(OnlineLearner):
    """It keeps a window and statistics like any learner, but evidence does not move its map."""

    def note(self, points: Floats, near: int, far: int) -> None:
        """Count evidence toward the features' scales, and toward `predict_pair`."""
        if fixed.note_points(self._arrays, points, near, far):
            self._refresh()

    def _learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        while len(pairs):
            done, due = fixed.note_pairs(self._arrays, pairs, verdicts, are_distances)
            pairs, verdicts = pairs[done:], verdicts[done:]
            if due:
                self._refresh()

    def _learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        return fixed.learn_labeled(self._arrays, row, code, weight)

    def _refresh(self) -> None:
        scaling.update_columns(self._arrays.columns)
        self._remap()
        space.schedule(self._arrays, max(_REFRESH_EVERY, len(self._arrays.components)))

    def _remap(self) -> None:
        space.remap(self._arrays)


class Euclidean(Frozen):
    """It takes on the unit of any distances that it is given, and holds that as its LEVEL."""

    def _widen(self, width: int) -> None:
        super()._widen(width)
        self._remap()

    def _remap(self) -> None:
        arrays = self._arrays
        level, (count, mean, _) = (
            arrays.scalars[Scalar.TARGET_NORM] or 1.0,
            arrays.distance_stats[DistanceStat.DISTANCE_RATIO],
        )
        if count >= _DISTANCES_A_UNIT:
            arrays.distance_stats[DistanceStat.DISTANCE_RATIO] = 0
            space.resize(arrays, np.exp(mean / 2))
            level = arrays.scalars[Scalar.TARGET_NORM] = level * np.exp(mean / 2)
        np.fill_diagonal(arrays.components, level * self._weights())
        super()._remap()

    def _weights(self) -> Floats:
        return np.ones(len(self._arrays.components))


class Standardized(Euclidean):
    """Euclidean distance on features over their standard deviations."""

    def _weights(self) -> Floats:
        columns = self._arrays.columns
        spreads = np.sqrt(columns[Column.VARIANCE])
        varies = space.varied(self._arrays) & (spreads > 0)
        weights: Floats = 1 / np.where(varies, spreads, columns[Column.SCALE])
        return weights
