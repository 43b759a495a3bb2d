"""Locality preserving projections."""

from dataclasses import dataclass

import numpy as np

from streamdml.base import linalg
from streamdml.base.validation.values import Floats
from streamdml.batch.base import Solver, Unsupervised
from streamdml.batch.evidence import Evidence
from streamdml.batch.graph import Graph, distinct
from streamdml.batch.space import Space


@dataclass(kw_only=True, eq=False, repr=False)
class LPP(Unsupervised, Solver):
    """Locality preserving projections (He and Niyogi 2003). It needs no labels.

    It keeps the directions along which neighbours differ least: Laplacian eigenmaps, made linear.

    Parameters
    ----------
    n_components
        The number of dimensions to map to.
    n_neighbors
        How many of its nearest each row is joined to.
    standardize
        Off by default. It only decides which rows are neighbours.

    """

    n_components: int = 2
    n_neighbors: int = 10
    standardize: bool = False

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Return the smallest solutions of Xᵀ(D - A)X w = λ XᵀDX w (He and Niyogi 2003)."""
        X = distinct(evidence.points)
        graph = Graph(X, self.n_neighbors)
        shares = graph.degrees / graph.degrees.sum()
        X = X - shares @ X
        # This whitening makes the right side I, and drops the directions in which no row varies.
        _, spreads, axes = linalg.svd(np.sqrt(shares)[:, None] * X)
        varies = spreads > 1e-6 * spreads[0]
        whiten = axes[varies] / spreads[varies, None]
        Z = X @ whiten.T
        vectors = np.linalg.eigh(Z.T @ (graph.degrees[:, None] * Z - graph.affinity @ Z))[1]
        L: Floats = vectors.T[: self.n_components] @ whiten
        return L
