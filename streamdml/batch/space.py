"""The coordinates that solvers work in, and the way back to the user's features."""

import copy
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from streamdml.base import linalg
from streamdml.base.metric import Metric, central_point
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief

_SPARSE_DIRECTIONS = 400
_WILD = 100.0  # times the 95th percentile of a column's deviations


class Space:
    """Centred and scaled features, less those that are constant.

    With `reduce`, rows that have more features than there are rows are taken to a basis of their
    own span, which keeps every distance between them.
    """

    _origin: Floats | None = None  # A pickle may lack it, and then has `center` alone.

    def __init__(self, X: Floats, *, standardize: bool, reduce: bool) -> None:
        if len(X) == 1:
            raise InputError("there is only one row (1 sample), so there is no distance to learn")
        # The mean is kept in two parts, as their sum is rounded at the size of any offset.
        self._origin = central_point(X)
        X = _without_wild_cells(X, self._origin) if standardize else X
        self._shift = (X - self._origin).mean(axis=0)
        self.center = self._origin + self._shift
        centred = self._centred(X)
        self.spreads = linalg.lengths(centred) / np.sqrt(len(X))
        self._varies = self.spreads > 1e-15 * np.abs(self.center) + 1e-150
        if not self._varies.any():
            raise InputError("every row is the same, so there is no distance to learn")
        centred = centred.compress(self._varies, axis=1)
        self._scales = np.ones(centred.shape[1])
        if standardize:
            # Pairs of equal values do not count, or a feature that is nearly always 0 would
            # outweigh the rest whenever it is not.
            usual = np.mean(centred == np.median(centred, axis=0), axis=0)
            self._scales = self.spreads[self._varies] / np.sqrt(1 - usual**2)
        self.points: Floats = centred / self._scales
        self.width = len(self._scales)  # before any reduction
        self._basis: Floats | None = None
        if reduce and self.points.shape[1] >= len(X):
            left, values, right = linalg.svd(self.points)
            rank = np.count_nonzero(values > 1e-10 * values[0])
            self.points, self._basis = left[:, :rank] * values[:rank], right[:rank]

    def place(self, X: Floats) -> Floats:
        """Return other rows in the coordinates of `points`."""
        scaled: Floats = self._centred(X).compress(self._varies, axis=1) / self._scales
        return scaled if self._basis is None else scaled @ self._basis.T

    def without_points(self) -> "Space":
        """Return a copy that is small enough to keep."""
        kept = copy.copy(self)
        del kept.points
        return kept

    def inward(self, components: Floats) -> Floats:
        """Return the map that does to `points` what `components` does to the raw rows."""
        scaled: Floats = components[:, self._varies] * self._scales
        return scaled if self._basis is None else scaled @ self._basis.T

    def outward(self, components: Floats) -> Floats:
        """Return the map of raw rows that does what `components` does to `points`.

        Each row's largest entry is made positive, so that signs never flip.
        """
        scaled = components if self._basis is None else components @ self._basis
        sizes = np.abs(scaled)
        largest = np.argmax(sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True), axis=1)
        signs = np.where(scaled[np.arange(len(scaled)), largest] < 0, -1, 1)
        raw = np.zeros((len(scaled), len(self._varies)))
        raw[:, self._varies] = scaled * signs[:, None] / self._scales
        return raw

    def _centred(self, X: Floats) -> Floats:
        centred: Floats = (
            X - self.center if self._origin is None else X - self._origin - self._shift
        )
        return centred


def _without_wild_cells(X: Floats, center: Floats) -> Floats:
    """Move each far cell, such as 999999, to the end of its column, whose scale it would set."""
    deviations = np.abs(X - center)
    tame = X
    for column in np.flatnonzero(deviations.max(axis=0) > 4 * deviations.mean(axis=0)):
        own = deviations[:, column]
        is_wild = own > _WILD * np.quantile(own[own > 0], 0.95, method="lower")
        if is_wild.any():
            tame, usual = tame.copy() if tame is X else tame, X[~is_wild, column]
            tame[:, column] = X[:, column].clip(usual.min(), usual.max())
    return tame


class SparseSpace(Space):
    """The leading singular directions of a sparse matrix, as in latent semantic analysis.

    The matrix is never made dense, and its features are not scaled.
    """

    def __init__(self, X: Any, n_components: int) -> None:
        count = min(max(_SPARSE_DIRECTIONS, 2 * n_components), *X.shape)
        self._directions: Floats = randomized_svd(X, count, n_iter=4, random_state=0)[2]
        super().__init__(X @ self._directions.T, standardize=False, reduce=True)
        self.center = X.mean(axis=0)
        self.spreads = np.sqrt(np.maximum(X.power(2).mean(axis=0) - self.center**2, 0))

    def inward(self, components: Floats) -> Floats:
        return super().inward(components @ self._directions.T)

    def outward(self, components: Floats) -> Floats:
        return super().outward(components) @ self._directions


def components_for(metric: Metric, names: list[str] | None, width: int) -> Floats:
    """Return a metric's `L` with a column for each of these features, by name if both are named."""
    if not isinstance(metric, Metric):
        raise InputError(f"init must be a Metric (or a file, given to --init), not {brief(metric)}")
    if metric.normalize or metric.sparse:
        raise InputError("a batch solver cannot start from a metric that normalizes its points")
    known = metric.feature_names
    if known is None or names is None:
        if metric.components.shape[1] != width:
            raise InputError(
                f"the metric to start from has {metric.components.shape[1]} features, not {width}"
            )
        return metric.components
    if odd := set(known) ^ set(names):
        raise InputError(
            f"only one of the metric and the data has the features {brief(sorted(odd, key=str))}"
        )
    places = {name: place for place, name in enumerate(known)}
    return metric.components[:, [places[name] for name in names]]
