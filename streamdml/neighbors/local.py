"""The base of the k-NN classifiers whose metric is local."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from streamdml.base.validation.values import Floats
from streamdml.batch import checks
from streamdml.batch.evidence import Evidence, Rows
from streamdml.batch.space import Space
from streamdml.compiled.layout import FARTHEST
from streamdml.neighbors.base import checked_classes

Places = NDArray[np.int64]

_BLOCK_CELLS = 1 << 22


@dataclass(kw_only=True, eq=False, repr=False)
class LocalKNN(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A k-nearest-neighbours classifier whose distance differs from place to place.

    Parameters
    ----------
    n_neighbors
        The rows that vote. Of classes with equally many, the one with the nearer rows wins.
    standardize
        Scale each feature first, so that units do not matter.

    Attributes
    ----------
    classes_
        The classes, sorted, as the columns of `predict_proba` are.

    """

    n_neighbors: int = 5
    standardize: bool = True

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from rows and their classes, and keep them to vote."""
        self.__dict__.pop("classes_", None)
        given = checked_classes(self, y)
        classes, numbers = np.unique(given, return_inverse=True)
        points, _ = checks.labeled(self, X, numbers, None)
        labels = numbers.astype(np.int32)
        checks.options(self, points.shape[1])
        checks.classes(Evidence(points, labels))
        space = Space(points, standardize=self.standardize, reduce=False)
        self._space, self._unit = space.without_points(), np.sqrt(np.mean(space.points**2))
        self._labels, self._voters = labels, min(int(self.n_neighbors), len(labels))
        self._learn(space.points / self._unit, labels)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> Any:
        """Return the class that each row's nearest neighbours vote for."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's share of the votes."""
        voters = self.kneighbors(X)
        return vote_shares(self._labels[voters], len(self.classes_))

    def kneighbors(self, X: Any) -> Places:
        """Return the positions of the training rows that vote on each row, nearest first.

        Unlike scikit-learn's, it returns no distances, as each row has a metric of its own.
        """
        check_is_fitted(self)
        points = self._space.place(checks.table(self, X, reset=False)) / self._unit
        points, size = np.clip(points, -FARTHEST, FARTHEST), _BLOCK_CELLS // len(self._labels) + 1
        blocks = (points[start : start + size] for start in range(0, len(points), size))
        return np.vstack([self._nearest(block) for block in blocks])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _learn(self, points: Floats, labels: Rows) -> None:
        """Fit to points that are centred, and whose features have a mean variance of 1."""
        raise NotImplementedError

    def _nearest(self, points: Floats) -> Places:
        raise NotImplementedError


def vote_shares(labels: Rows, classes: int) -> Floats:
    """Return each class's share of the votes, for each query.

    Each row of `labels` has the classes of a query's neighbours, nearest first.
    """
    shares: Floats = np.zeros((len(labels), classes))
    for rank, voters in enumerate(labels.T):
        shares[np.arange(len(labels)), voters] += 1 + 1e-9 / 2**rank  # The excess breaks ties.
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def least(scores: Floats, count: int) -> Places:
    """Return the columns of each row's lowest scores, lowest first."""
    columns = np.argpartition(scores, count - 1, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(scores, columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1)
