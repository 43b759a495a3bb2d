"""Manifold learning: maps that follow the neighbour graph, and so unroll a curved surface."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import SparseEfficiencyWarning
from sklearn import manifold

from streamdml.base.validation.values import Floats
from streamdml.batch.embedding import Embedding
from streamdml.batch.graph import Graph, distinct
from streamdml.errors import InputError

# scikit-learn links every two connected components, one pair at a time.
_MOST_PARTS = 100
_FEW_ROWS = 500  # for which a dense eigensolver is as quick, and never fails
_SPLIT_OUTCOME = "the first coordinates only tell those apart"


@dataclass(kw_only=True, eq=False, repr=False)
class _OnGraph(Embedding):
    """An embedding that is computed from the neighbour graph of the distinct rows."""

    n_neighbors: int = 10

    def _embed(self, points: Floats) -> Any:
        points = distinct(points)
        self._require_size(len(points), spare=2)
        with warnings.catch_warnings():
            # `warn_if_split` gives this warning, with advice.
            warnings.filterwarnings("ignore", "Graph is not fully|The number of connected comp")
            warnings.simplefilter("ignore", SparseEfficiencyWarning)
            return self._unroll(points, Graph(points, self.n_neighbors))

    def _unroll(self, points: Floats, graph: Graph) -> Any:
        raise NotImplementedError


@dataclass(kw_only=True, eq=False, repr=False)
class Isomap(_OnGraph):
    """scikit-learn's Isomap (Tenenbaum et al. 2000): it keeps distances along the surface.

    It takes up to 10,000 different rows.

    Parameters
    ----------
    n_components
        The number of dimensions to map to.
    n_neighbors
        How many of its nearest each row is joined to.
    standardize
        Scale each feature first. Off by default.

    """

    def _unroll(self, points: Floats, graph: Graph) -> Any:
        if (parts := graph.count_parts()) > _MOST_PARTS:
            raise InputError(f"the rows fall into {parts} unconnected parts: raise n_neighbors")
        graph.warn_if_split("they are joined at their nearest rows")
        isomap = manifold.Isomap(n_neighbors=graph.n_neighbors, n_components=self.n_components)
        try:
            return isomap.fit(points)
        except ValueError:
            raise InputError(
                f"the graph's distances fit no Euclidean space of {self.n_components} dimensions, "
                "even roughly: lower n_components"
            ) from None


@dataclass(kw_only=True, eq=False, repr=False)
class LLE(_OnGraph):
    """scikit-learn's locally linear embedding (Roweis and Saul 2000).

    Each row stays the same weighted mean of its neighbours. It takes up to 10,000 different rows.

    Parameters
    ----------
    n_components
        The number of dimensions to map to.
    n_neighbors
        How many of its nearest each row is joined to.
    standardize
        Scale each feature first. Off by default.

    """

    def _unroll(self, points: Floats, graph: Graph) -> Any:
        graph.warn_if_split(_SPLIT_OUTCOME)
        lle = manifold.LocallyLinearEmbedding(
            n_neighbors=graph.n_neighbors, n_components=self.n_components, random_state=0
        )
        if self.n_components > points.shape[1]:
            raise InputError(
                f"n_components is {self.n_components}, but only {points.shape[1]} features vary"
            )
        try:
            solver = "arpack" if len(points) > _FEW_ROWS else "dense"
            return lle.set_params(eigen_solver=solver).fit(points)
        except ValueError:  # ARPACK factors a matrix that can be exactly singular.
            return lle.set_params(eigen_solver="dense").fit(points)


@dataclass(kw_only=True, eq=False, repr=False)
class LaplacianEigenmaps(_OnGraph):
    """scikit-learn's spectral embedding (Belkin and Niyogi 2003), which here places new points.

    It keeps neighbours near. It takes up to 10,000 different rows.

    Parameters
    ----------
    n_components
        The number of dimensions to map to.
    n_neighbors
        How many of its nearest each row is joined to.
    standardize
        Scale each feature first. Off by default.

    """

    def _unroll(self, points: Floats, graph: Graph) -> Any:
        graph.warn_if_split(_SPLIT_OUTCOME)
        found = manifold.spectral_embedding(
            graph.affinity, n_components=self.n_components, random_state=0
        )
        return _Extension(points, graph, found)


class _Extension:
    """The out-of-sample extension of an embedding, by Nyström's formula (Bengio et al. 2004).

    As A y = μ D y, a point's y is the mean of its neighbours' y, divided by μ.
    """

    def __init__(self, points: Floats, graph: Graph, embedded: Floats) -> None:
        self._points, self._search, self._embedded = points, graph.search, embedded
        values = np.sum(embedded * (graph.affinity @ embedded), 0) / (graph.degrees @ embedded**2)
        # Only a graph of a few rows has an eigenvalue this low, which would put new points far out.
        self._values = np.maximum(values, 0.5)

    def transform(self, points: Floats) -> Floats:
        neighbors = self._search.kneighbors(points, return_distance=False)
        is_known = (points == self._points[neighbors[:, 0]]).all(axis=1, keepdims=True)
        near = self._embedded[neighbors]
        placed: Floats = np.where(is_known, near[:, 0], near.mean(axis=1) / self._values)
        return placed
