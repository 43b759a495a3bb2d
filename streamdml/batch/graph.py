"""The k-nearest-neighbour graph of the rows."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from streamdml.base.validation.values import Floats


def distinct(points: Floats) -> Floats:
    """Return each point once, in order. A row's own copies would crowd out its neighbours."""
    return points[np.sort(np.unique(points, axis=0, return_index=True)[1])]


class Graph:
    """A symmetrised k-nearest-neighbour graph.

    `affinity` is 1 where each of two rows is among the other's nearest, and ½ where only one is.
    """

    def __init__(self, points: Floats, n_neighbors: int) -> None:
        self.n_neighbors = min(n_neighbors, len(points) - 1)
        self.search = NearestNeighbors(n_neighbors=self.n_neighbors).fit(points)
        links = self.search.kneighbors_graph()
        self.affinity: Any = (links + links.T) / 2
        self.degrees: Floats = np.asarray(self.affinity.sum(axis=1)).ravel()

    def count_parts(self) -> int:
        return int(connected_components(self.affinity)[0])

    def warn_if_split(self, outcome: str) -> None:
        if (parts := self.count_parts()) > 1:
            warnings.warn(
                f"with n_neighbors={self.n_neighbors} the rows fall into {parts} unconnected "
                f"parts, so {outcome}: raise n_neighbors, or fit each part alone",
                stacklevel=1,
            )
