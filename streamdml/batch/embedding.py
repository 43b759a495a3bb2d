"""The base classes of the non-linear maps."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sklearn

from streamdml.base.validation.values import Floats
from streamdml.batch import checks
from streamdml.batch.base import Map, Unsupervised
from streamdml.batch.evidence import Evidence
from streamdml.batch.space import Space
from streamdml.errors import InputError

# With this many rows, one matrix of all pairs takes 0.8 GB.
MOST_ROWS = 10_000
_BLOCK = 1024


@dataclass(kw_only=True, eq=False, repr=False)
class NonlinearMap(Map):
    """A transformer that is not a `Metric`, and so has no file. It maps new rows in blocks."""

    standardize: bool = False

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_n_features_out")

    def _begin(self, points: Floats) -> Floats:
        """Forget any earlier fit, check the options, and return the rows as `_place` gets them."""
        self.__dict__.pop("_n_features_out", None)
        checks.options(self, None)
        space = Space(points, standardize=self.standardize, reduce=False)
        self._space = space.without_points() if self.standardize or self._may_center else None
        return points if self._space is None else space.points

    def _end(self, points: Floats) -> Self:
        self._n_features_out = self._map(points[:1]).shape[1]
        return self

    def _map(self, points: Floats) -> Floats:
        points = self._scaled(points)
        blocks = (points[start : start + _BLOCK] for start in range(0, len(points), _BLOCK))
        with sklearn.config_context(transform_output="default"):  # Frames are for the last step.
            return np.vstack([self._place(block) for block in blocks])

    def _scaled(self, points: Floats) -> Floats:
        return points if self._space is None else self._space.place(points)

    def _place(self, points: Floats) -> Floats:
        raise NotImplementedError

    @property
    def _may_center(self) -> bool:
        """Whether centring leaves the result unchanged.

        If so the rows are centred, as a large offset would cost precision.
        """
        return True


@dataclass(kw_only=True, eq=False, repr=False)
class Embedding(Unsupervised, NonlinearMap):
    """An unsupervised non-linear map that delegates to a scikit-learn estimator, `_fitted`."""

    n_components: int = 2

    def _fit(self, evidence: Evidence) -> Self:
        with sklearn.config_context(transform_output="default"):
            self._fitted = self._embed(self._begin(evidence.points))
        return self._end(evidence.points)

    def _embed(self, points: Floats) -> Any:
        raise NotImplementedError

    def _place(self, points: Floats) -> Floats:
        placed: Floats = self._fitted.transform(points)
        return placed

    def _require_size(self, rows: int, spare: int = 1) -> None:
        """Require at most `MOST_ROWS` rows, and at least `spare` more rows than components."""
        name = type(self).__name__
        if rows > MOST_ROWS:
            raise InputError(
                f"{name} may hold all pairs of rows, and {rows:,} are over its limit of "
                f"{MOST_ROWS:,}: fit it to a sample, and then transform them all"
            )
        if rows < self.n_components + spare:
            raise InputError(
                f"n_components is {self.n_components}, and for that {name} needs "
                f"{self.n_components + spare} different rows, not {rows}"
            )
