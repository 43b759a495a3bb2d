"""Mahalanobis metric for clustering."""

from dataclasses import dataclass

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import sampling, scatter
from streamdml.batch.base import FromPairs
from streamdml.batch.descent import MapObjective
from streamdml.batch.evidence import Evidence, Rows
from streamdml.batch.iterative import (
    IterativeSolver,
    Run,
    principal_axes,
    sized_start,
    typical_length,
)
from streamdml.compiled.losses import pair_gradient, squared_distances


@dataclass(kw_only=True, eq=False, repr=False)
class MMC(IterativeSolver, FromPairs):
    """A Mahalanobis metric for clustering (Xing et al. 2003), from labels or pairs.

    It shrinks similar pairs while dissimilar ones keep a mean distance of 1.

    Parameters
    ----------
    diagonal
        Learn only a weight for each feature. `n_components` then keeps the heaviest.
    n_components
        The number of dimensions to map to. By default, all.
    regularization
        The pull toward Euclidean distance. 0 is the paper's problem.
    max_pairs
        The most pairs of each kind that are drawn from labels.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    """

    diagonal: bool = False
    n_components: int | None = None
    regularization: float = 0.3
    max_pairs: int = 20_000

    _takes = ("labels", "similar pairs", "dissimilar pairs", "chunklets")

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        similar, dissimilar = sampling.pairs_of_both_kinds(evidence, self.max_pairs, run.random)
        solve = self._diagonal if self.diagonal else self._full
        L = solve(evidence.points, similar, dissimilar, run)
        return L / float(np.sqrt(squared_distances(evidence.points @ L.T, dissimilar)).mean())

    @property
    def _mixes_features(self) -> bool:
        return not self.diagonal

    def _full(self, X: Floats, similar: Rows, dissimilar: Rows, run: Run) -> Floats:
        pairs = np.vstack([similar, dissimilar])

        def loss(Z: Floats) -> tuple[float, Floats]:
            value, slopes = _loss(squared_distances(Z, pairs), len(similar))
            return value, pair_gradient(Z, pairs, slopes)

        unit, L = sized_start(X, similar, self.n_components, run.init, 1)
        X = X / unit
        curvature = scatter.pair_scatter(X, similar) / len(similar)
        objective = MapObjective(X, self.regularization / len(L), curvature)
        return principal_axes(X, objective.minimise(loss, L, run.descent))

    def _diagonal(self, X: Floats, similar: Rows, dissimilar: Rows, run: Run) -> Floats:
        squares = scatter.differences(X, np.vstack([similar, dissimilar])) ** 2
        squares /= typical_length(X, similar) ** 2
        strength = self.regularization / X.shape[1]

        def loss(w: Floats) -> tuple[float, Floats]:
            value, slopes = _loss(squares @ w, len(similar))
            value += strength * np.sum(w - np.log(w) - 1)
            return value, slopes @ squares + strength * (1 - 1 / w)

        start = np.ones(X.shape[1]) if run.init is None else np.square(run.init).sum(axis=0)
        weights = run.descent.run(loss, np.maximum(start / start.mean(), 1e-6), least=1e-9)
        kept = np.sort(np.argsort(-weights, kind="stable")[: self.n_components])
        return np.diag(np.sqrt(weights))[kept]


def _loss(squares: Floats, similar: int) -> tuple[float, Floats]:
    """Return mean_S p + 1 / mean_D √p, and its derivative by each squared distance p.

    Up to scale, minimising it solves the problem of Xing et al. (2003): min mean_S p subject to
    mean_D √p ≥ 1. The `similar` pairs come first.
    """
    lengths = np.sqrt(squares[similar:] + 1e-300)
    spread = lengths.mean()
    slopes = np.full(len(squares), 1 / similar)
    slopes[similar:] = -0.5 / (spread**2 * len(lengths) * lengths)
    return squares[:similar].mean() + 1 / spread, slopes
