"""Information-theoretic metric learning."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamdml.base.metric import Metric
from streamdml.base.validation.values import Floats
from streamdml.batch import checks, sampling, scatter
from streamdml.batch.base import FromTriplets
from streamdml.batch.descent import MapObjective
from streamdml.batch.evidence import Evidence, Rows, as_rows
from streamdml.batch.iterative import IterativeSolver, Run, first_map, principal_axes
from streamdml.batch.space import Space
from streamdml.compiled.losses import pair_gradient, squared_distances
from streamdml.errors import InputError, brief

_SIMILAR_PERCENTILE, _DISSIMILAR_PERCENTILE = 20, 40
# Pairs picked from a row's neighbourhood take stricter constraints than given ones, which may be
# drawn at random. Strict constraints on those collapse each class, and harm k-NN accuracy.
_LOCAL_GAP, _GIVEN_GAP = 3, 1.6
_STRICT_GAMMA, _SOFT_GAMMA = 1, 0.1


class _Bounded(NamedTuple):
    """Pairs, each with a lower and an upper bound on its squared distance."""

    pairs: Rows
    lower: Floats
    upper: Floats

    @classmethod
    def joined(cls, *parts: tuple[Rows, Any, Any]) -> Self:
        pairs = as_rows(np.vstack([part[0] for part in parts]), 2)
        lower, upper = (
            np.concatenate([np.broadcast_to(part[side], len(part[0])) for part in parts])
            for side in (1, 2)
        )
        return cls(pairs, lower, upper)

    def loss(self, Z: Floats) -> tuple[float, Floats]:
        """Return Σ D_ld(ξ, ξ₀) at the best slacks ξ, and its gradient.

        Each term is r - log r - 1, where r is the squared distance over the bound that it violates.
        """
        squares = squared_distances(Z, self.pairs) + 1e-300
        bounds = np.clip(squares, self.lower, self.upper)
        ratios = squares / bounds
        value = np.sum(ratios - np.log(ratios) - 1)
        return value, pair_gradient(Z, self.pairs, 1 / bounds - 1 / squares)


@dataclass(kw_only=True, eq=False, repr=False)
class ITML(IterativeSolver, FromTriplets):
    """Information-theoretic metric learning (Davis et al. 2007), from evidence of any kind.

    It minimises `D_ld(M, M₀) + γ D_ld(ξ, ξ₀)`, where each pair's squared distance must keep within
    its slack ξ, and ξ₀ is the pair's bound.

    Parameters
    ----------
    gamma
        γ: the weight of the bounds against the prior. By default 1 with labels or distances, and
        else 0.1.
    prior
        M₀: "identity", "covariance" (its inverse), a matrix or a `Metric`. By default, Euclidean
        distance on the features as `standardize` leaves them.
    squared_bounds
        The most for a similar pair, and the least for a dissimilar one. By default they follow
        from the squared distances under the prior.
    n_neighbors, max_pairs
        Labels pair each row with its nearest so many of its class and of the rest, up to this
        many pairs in all.
    n_components
        The number of dimensions to map to. By default, all.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    """

    gamma: float | None = None
    prior: Any = None
    squared_bounds: tuple[float, float] | None = None
    n_neighbors: int = 3
    n_components: int | None = None
    max_pairs: int = 100_000

    _takes = ("labels", "similar pairs", "dissimilar pairs", "distances", "triplets", "chunklets")
    _uses_neighbors = True

    def fit_pairs(self, A: Any, B: Any, similar: Any = None, *, distance: Any = None) -> Self:
        """Learn from pairs of rows: whether each is `similar`, or how large its `distance` is."""
        return self._fit(checks.pairs(self, A, B, similar, distance))

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        prior = self._prior(evidence.points, run.space)
        X = evidence.points @ prior.T
        if self.prior is None and self.squared_bounds is None:
            unit = _unit_of_distances(X, evidence)
            X, prior = X * unit, prior * unit
        bounded = self._bounded(replace(evidence, points=X), run.random)
        similar = bounded.pairs[np.isfinite(bounded.upper)]
        init = None if run.init is None else run.init @ np.linalg.pinv(prior)
        L = first_map(X, similar, self.n_components, init)
        curvature = (
            scatter.pair_scatter(X, bounded.pairs) / squared_distances(X, bounded.pairs).mean()
        )
        is_strict = evidence.has_labels or len(evidence.measured)
        gamma = self.gamma or (_STRICT_GAMMA if is_strict else _SOFT_GAMMA)
        objective = MapObjective(X, 1 / gamma, curvature)
        return principal_axes(X, objective.minimise(bounded.loss, L, run.descent)) @ prior

    @property
    def _mixes_features(self) -> bool:
        return self.prior is None or (isinstance(self.prior, str) and not self.standardize)

    def _prior(self, X: Floats, space: Space) -> Floats:
        """Return L₀, for M₀ = L₀ᵀL₀."""
        prior, width = self.prior, len(space.center)
        if prior is None or (self._mixes_features and prior == "identity"):
            return np.eye(X.shape[1])
        if isinstance(prior, str):
            if prior == "covariance":
                return scatter.inverse_root(scatter.shrunk(scatter.second_moment(X), 0))
            if prior == "identity":
                return space.inward(np.eye(width))
            raise InputError(
                f'prior must be "identity", "covariance", a matrix or a Metric, not {brief(prior)}'
            )
        return self._inward(prior if isinstance(prior, Metric) else _root(prior, width), space)

    def _bounded(self, evidence: Evidence, random: np.random.Generator) -> _Bounded:
        def squares(pairs: Rows) -> Floats:
            return squared_distances(evidence.points, as_rows(pairs, 2))

        similar, dissimilar = (sampling.apart(evidence, p) for p in sampling.stated_pairs(evidence))
        local = sampling.local_triplets(evidence, self.n_neighbors, self.max_pairs // 2, random)
        given, local = (sampling.apart(evidence, some, 2) for some in (evidence.triplets, local))
        triplets = np.vstack([given, local])
        near, far = triplets[:, [0, 1]], triplets[:, [0, 2]]
        usable = sampling.are_apart(evidence, evidence.measured)
        if not (len(similar) or len(dissimilar) or len(triplets) or usable.any()):
            raise InputError("no constraint is between two different points")
        if self.squared_bounds is None:
            upper = np.percentile(squares(similar), _SIMILAR_PERCENTILE) if len(similar) else 0
            lower = (
                np.percentile(squares(dissimilar), _DISSIMILAR_PERCENTILE) if len(dissimilar) else 0
            )
            middle = np.sqrt(np.maximum(squares(near), squares(far) / 100) * squares(far))
            gaps = np.repeat([_GIVEN_GAP, _LOCAL_GAP], [len(given), len(local)])
            nearer, farther = middle / gaps, middle * gaps
        else:
            nearer, farther = upper, lower = _checked_bounds(self.squared_bounds)
        measured = evidence.measured[usable]
        # The loss has no finite value for a distance of 0.
        wanted = np.maximum(evidence.distances[usable] ** 2, 1e-4 * squares(measured))
        return _Bounded.joined(
            (similar, 0, upper),
            (dissimilar, lower, np.inf),
            (near, 0, nearer),
            (far, farther, np.inf),
            (measured, wanted, wanted),
        )


def _unit_of_distances(X: Floats, evidence: Evidence) -> float:
    """Return the factor that scales the default prior, which has no unit, to given distances."""
    found = np.sqrt(squared_distances(X, evidence.measured))
    both = (found > 0) & (evidence.distances > 0)
    return float(np.median(evidence.distances[both] / found[both])) if both.any() else 1.0


def _root(matrix: Any, width: int) -> Metric:
    M = Metric(matrix).components
    if M.shape != (width, width) or np.abs(M - M.T).max() > 1e-6 * np.abs(M).max():
        raise InputError(f"the prior must be a symmetric {width} x {width} matrix")
    try:
        return Metric(np.linalg.cholesky(M).T)
    except np.linalg.LinAlgError:
        raise InputError("the prior must be positive definite") from None


def _checked_bounds(bounds: Any) -> tuple[Any, Any]:
    try:
        upper, lower = map(float, bounds)
    except (TypeError, ValueError):
        upper = lower = np.nan
    if not 0 < upper <= lower < np.inf:
        raise InputError(
            "squared_bounds must be two rising positive numbers, as in [1, 5]: the most for a "
            f"similar pair and the least for a dissimilar one, not {brief(bounds)}"
        )
    return upper, lower
