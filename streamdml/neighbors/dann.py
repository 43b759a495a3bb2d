"""Discriminant adaptive nearest neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch.evidence import Rows
from streamdml.batch.subdann import SubDANN
from streamdml.compiled import dann
from streamdml.neighbors.local import LocalKNN, Places


@dataclass(kw_only=True, eq=False, repr=False)
class DANN(LocalKNN):
    """Discriminant adaptive nearest neighbours (Hastie and Tibshirani 1996).

    A local LDA at each query stretches its neighbourhood along the class boundary.

    Parameters
    ----------
    neighborhood_size
        The rows that the local LDA is fitted to. By default a fifth of them, and at least 50.
    epsilon
        How much directions along the boundary still count.
    shrinkage
        From 0 to 1: how far the local covariance is drawn toward a sphere. By default, the more
        the fewer rows there are to a feature.
    diagonal
        Use only that covariance's diagonal.
    n_rounds
        How often the metric is found, each time from the neighbourhood under the last.
    n_components, random_state
        First map to this many dimensions, with `SubDANN`. A query costs their cube, so set it
        past a few hundred features.
    n_neighbors, standardize
        As for every `LocalKNN`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> DANN().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True

    """

    neighborhood_size: int | None = None
    epsilon: float = 1.0
    shrinkage: float | None = None
    diagonal: bool = False
    n_rounds: int = 1
    n_components: int | None = None
    random_state: Any = None

    def _learn(self, points: Floats, labels: Rows) -> None:
        self._reduction = None
        if self.n_components is not None and self.n_components < points.shape[1]:
            solver = SubDANN(
                n_components=self.n_components,
                neighborhood_size=self.neighborhood_size,
                standardize=False,
                random_state=self.random_state,
            )
            L = solver.fit(points, labels).components_
            self._reduction = L.T / (np.sqrt(np.mean((points @ L.T) ** 2)) or 1.0)
        self._rows = dann.stored(self._reduced(points), labels)
        self._rule = dann.rule(
            len(points), self.neighborhood_size, self.epsilon, self.shrinkage, self.diagonal
        )._replace(rounds=int(self.n_rounds))

    def _nearest(self, points: Floats) -> Places:
        queries = dann.singles(self._reduced(points))
        return dann.neighbors(self._rows, queries, self._rule, self._voters)

    def _reduced(self, points: Floats) -> Floats:
        return points if self._reduction is None else points @ self._reduction
