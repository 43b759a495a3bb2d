"""Local Fisher discriminant analysis."""

from dataclasses import dataclass

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import scatter, search
from streamdml.batch.base import Solver
from streamdml.batch.evidence import NONE, Evidence, Partition, Rows, as_rows, paired
from streamdml.batch.space import Space

_BLOCK = 256


@dataclass(kw_only=True, eq=False, repr=False)
class LFDA(Solver):
    """Local Fisher discriminant analysis (Sugiyama 2006), from labels.

    It is LDA that lets a class have several clusters, as only nearby rows are drawn together.

    Parameters
    ----------
    n_components
        The number of dimensions to map to. By default, all.
    affinity, n_neighbors
        "local" is a Gaussian as wide as each row's distance to that neighbour in its class.
        "knn" is 1 for those neighbours, and else 0. "gaussian" has one width for all.
    bandwidth
        That width, in standardised features. By default the mean of the local ones.
    shrinkage
        From 0 to 1: how far covariances are drawn toward a sphere. By default the data decide.
    standardize
        As for every `Solver`.

    """

    n_components: int | None = None
    affinity: str = "local"
    n_neighbors: int = 7
    bandwidth: float | None = None
    shrinkage: float | None = None

    _uses_neighbors = True

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Return the top solutions of S_b w = λ S_w w, each weighted by √λ (Sugiyama 2006)."""
        between, within = self._fisher_pair(evidence.points, evidence.labels, space)
        return scatter.weighted_directions(between, within)[: self.n_components]

    def _fisher_pair(self, X: Floats, labels: Rows, space: Space) -> tuple[Floats, Floats]:
        """Return the scatter between classes, and the shrunk one within them."""
        classes = Partition(labels)
        between, within = self._scatters(X[classes.rows], classes)
        amount = self.shrinkage
        if amount is None:
            independent = max(len(classes.rows) - len(classes), 1)
            amount = scatter.automatic_shrinkage(classes.residuals(X), independent, space.width)
        return between, scatter.shrunk(within, amount, space.width)

    def _scatters(self, X: Floats, classes: Partition) -> tuple[Floats, Floats]:
        """Return the local between-class and within-class scatters, each ½ Σ W_ij vvᵀ.

        For a pair in class c with affinity A, W is A/n_c within and A(1/n - 1/n_c) between. For a
        pair across classes it is 0 within and 1/n between.
        """
        own = search.nearest_own(X, classes, min(self.n_neighbors, classes.sizes.max()))
        farthest = own[np.arange(len(X)), np.maximum((own != NONE).sum(axis=1) - 1, 0)]
        widths = np.linalg.norm(X - X[farthest], axis=1) * (farthest != NONE)
        if self.affinity == "gaussian":
            widths[:] = self.bandwidth or widths.mean()
        between = len(X) * np.atleast_2d(np.cov(X.T, bias=True))
        within = np.zeros_like(between)
        for part in classes.slices():
            members = X[part] - X[part].mean(axis=0)
            if self.affinity == "knn":
                local = _over_neighbors(members, own[part] - part.start)
            else:
                local = _over_all(members, widths[part])
            within += local / len(members)
            between += (local - len(members) * members.T @ members) / len(X)
        return (between - within) / len(X), within / len(X)


def _over_neighbors(X: Floats, neighbors: Rows) -> Floats:
    """Return ½ Σ A_ij vvᵀ, where A is 1 if either row is a neighbour of the other."""
    pairs = np.sort(paired(neighbors), axis=1)
    return scatter.pair_scatter(X, as_rows(np.unique(pairs, axis=0), 2))


def _over_all(X: Floats, widths: Floats) -> Floats:
    """Return ½ Σ A_ij vvᵀ = Xᵀ(D - A)X, where A = exp(-‖v‖² / (σ_i σ_j))."""
    norms, spread = np.einsum("ij,ij->i", X, X), np.empty_like(X)
    widths = np.maximum(widths, 1e-6 * np.sqrt(norms.mean()) + 1e-100)
    for start in range(0, len(X), _BLOCK):
        rows = slice(start, start + _BLOCK)
        A = np.minimum(2 * X[rows] @ X.T - norms[rows, None] - norms, 0)
        A /= widths[rows, None] * widths
        np.exp(A, out=A)
        spread[rows] = A.sum(axis=1, keepdims=True) * X[rows] - A @ X
    return X.T @ spread
