"""Nearest neighbours, or nearest prototypes, under a metric."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import check_consistent_length

from streamdml.base.validation import frames
from streamdml.base.validation.values import Floats
from streamdml.batch import checks
from streamdml.neighbors.base import UnderMetric, checked_classes, labelled_rows, means


@dataclass(eq=False, repr=False)
class MetricKNN(ClassifierMixin, UnderMetric):  # type: ignore[misc]
    """A k-nearest-neighbours classifier that measures by a learned distance.

    Parameters
    ----------
    metric
        A `Metric`, a solver to fit to the same rows, or None for Euclidean distance.
    n_neighbors, weights
        As in scikit-learn's `KNeighborsClassifier`.
    n_prototypes
        Keep only this many points a class, found by k-means, and answer with the nearest one's
        class. With 1 it is a nearest-class-mean classifier.
    unlabeled
        The value in `y` of rows that have no class, and so no vote. By default the solver's. With
        no `metric`, as after `SELF` in a pipeline, it is -1 if the classes count up beyond 1.
    random_state
        For that k-means.

    Attributes
    ----------
    metric_
        The `Metric` that it measures by, or None for Euclidean distance.
    classes_
        The classes, sorted.
    prototypes_, prototype_labels_
        With `n_prototypes`: the points that were kept, in raw features, and their classes.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from streamdml.batch import LDA
    >>> X, y = load_wine(return_X_y=True)
    >>> for metric in (None, LDA()):
    ...     print(round(MetricKNN(metric).fit(X[::2], y[::2]).score(X[1::2], y[1::2]), 2))
    0.73
    0.97

    """

    metric: Any = None
    _: KW_ONLY
    n_neighbors: int = 5
    weights: Any = "uniform"
    n_prototypes: int | None = None
    unlabeled: Hashable = None
    random_state: Any = None

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the labelled rows, or their prototypes. A solver is first fitted to the rows."""
        none = getattr(self.metric, "unlabeled", None) if self.unlabeled is None else self.unlabeled
        y = checks.plain_keys(y, "label")
        given, known = y, None
        if none is None and self.metric is None and y is not None and _marks_unlabeled(y):
            none = -1
        if none is not None and y is not None:
            known = labelled_rows(y, none)
            y = frames.take_rows(y, known)
        y = checked_classes(self, y)
        given = y if known is None else given
        rows = self._fit_metric(X, given, none)
        check_consistent_length(rows, given)
        self._positions = np.arange(len(rows)) if known is None else known
        rows = rows[self._positions]
        Z, count = self._map(rows), min(self.n_neighbors, len(rows))
        if self.n_prototypes is not None:
            Z = self._keep_prototypes(rows, Z, y, self.n_prototypes)
            y, count = self.prototype_labels_, 1
        self._search = KNeighborsClassifier(count, weights=self.weights).fit(Z, y)
        self.classes_ = self._search.classes_
        return self

    def predict(self, X: Any) -> Any:
        """Return the class that each row's nearest neighbours vote for."""
        Z = self._mapped(X)
        return self._search.predict(Z)

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the votes, in the order of `classes_`."""
        Z = self._mapped(X)
        return self._search.predict_proba(Z)

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[Floats, NDArray[np.intp]]:
        """Return the distances to the nearest training rows, or prototypes, and their positions."""
        Z = self._mapped(X)
        distances, positions = self._search.kneighbors(Z, n_neighbors)
        return distances, positions if self.n_prototypes else self._positions[positions]

    def _keep_prototypes(self, rows: Floats, Z: Floats, y: NDArray[Any], most: int) -> Floats:
        raw, mapped, labels = [], [], []
        for label in np.unique(y):
            own = y == label
            count = min(most, len(np.unique(Z[own], axis=0)))
            clusters = KMeans(count, n_init=3, random_state=self.random_state).fit(Z[own])
            raw.append(means(rows[own], clusters.labels_, count))
            mapped.append(means(Z[own], clusters.labels_, count))
            labels.append(np.full(count, label, y.dtype))
        self.prototypes_, self.prototype_labels_ = np.vstack(raw), np.concatenate(labels)
        return np.vstack(mapped)


def _marks_unlabeled(y: Any) -> bool:
    """Tell whether a -1 is scikit-learn's mark for no class, as it is not in -1, 0, 1."""
    labels = np.asarray(y)
    if labels.dtype.kind not in "if" or not labels.size:
        return False
    return bool(labels.min() == -1 and labels.max() > 1 and len(np.unique(labels)) > 2)
