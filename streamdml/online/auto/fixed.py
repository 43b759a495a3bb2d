"""The candidates that learn nothing: Euclidean distances, and metrics that are held as they are."""

import numpy as np
from numpy.typing import NDArray

from streamdml.base.features import Features
from streamdml.base.storage import State
from streamdml.compiled import fixed, scaling
from streamdml.compiled.layout import Column, DistanceStat, Floats, Form, Scalar
from streamdml.online import space
from streamdml.online.core import Core

_REFRESH_EVERY = 512
_FEWEST_DISTANCES = 8  # from which the unit is estimated


class Frozen(Core):
    """A map that evidence does not move, with a window and statistics like any learner's."""

    name = "Frozen"

    def note(self, points: Floats, near: int, far: int) -> None:
        """Count evidence toward the features' scales, and toward `predict_pair`."""
        if fixed.note_points(self.arrays, points, near, far):
            self.refresh()

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        while len(pairs):
            done, due = fixed.note_pairs(self.arrays, pairs, verdicts, are_distances)
            pairs, verdicts = pairs[done:], verdicts[done:]
            if due:
                self.refresh()

    def learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        return fixed.learn_labeled(self.arrays, row, code, weight)

    def refresh(self) -> None:
        scaling.update_columns(self.arrays.columns)
        self._remap()
        space.schedule(self.arrays, max(_REFRESH_EVERY, len(self.arrays.components)))

    def _remap(self) -> None:
        space.remap(self.arrays)


class Euclidean(Frozen):
    """Euclidean distance. It takes on the unit of any given distances, as its TARGET_NORM."""

    name = "Euclidean"
    form = Form.DIAGONAL

    def take_over(self) -> None:
        self.arrays.distance_stats[:] = 0
        self.arrays.scalars[Scalar.TARGET_NORM] = 1
        self.reset_map()

    def widen(self, width: int) -> None:
        super().widen(width)
        self._remap()

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> None:
        super().narrow(features, is_kept)
        self.reset_map()

    def reset_map(self) -> None:
        """Make its map diagonal again."""
        space.replace_map(self.arrays, np.zeros(()))
        self._remap()

    def _remap(self) -> None:
        arrays = self.arrays
        level = arrays.scalars[Scalar.TARGET_NORM] or 1.0
        count, mean, _ = arrays.distance_stats[DistanceStat.DISTANCE_RATIO]
        if count >= _FEWEST_DISTANCES:
            arrays.distance_stats[DistanceStat.DISTANCE_RATIO] = 0
            space.resize(arrays, np.exp(mean / 2))
            level = arrays.scalars[Scalar.TARGET_NORM] = level * np.exp(mean / 2)
        np.fill_diagonal(arrays.components, level * self._weights())
        super()._remap()

    def _weights(self) -> Floats:
        return np.ones(len(self.arrays.components))

    def state(self) -> State:
        state = super().state()
        if len(self.arrays.wide):
            state.arrays["components"] = np.diagonal(self.arrays.components).copy()
        return state

    def restore(self, state: State) -> None:
        if (components := state.arrays["components"]).shape == (len(state.arrays["columns"][0]),):
            state = State(state.values, state.arrays | {"components": np.diag(components)})
        super().restore(state)


class Standardized(Euclidean):
    """Euclidean distance on features over their standard deviations."""

    name = "Standardized"

    def _weights(self) -> Floats:
        columns = self.arrays.columns
        spreads = np.sqrt(columns[Column.VARIANCE])
        varies = space.varied(self.arrays) & (spreads > 0)
        weights: Floats = 1 / np.where(varies, spreads, columns[Column.SCALE])
        return weights
