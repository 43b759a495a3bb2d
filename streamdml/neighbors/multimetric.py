"""Large-margin nearest neighbours with a metric for each part of the data."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from streamdml.base.validation.values import Floats
from streamdml.batch import checks, sampling, search
from streamdml.batch.descent import Descent, log_det_divergence
from streamdml.batch.evidence import NONE, Evidence, Partition, Rows, as_rows, paired
from streamdml.batch.iterative import Run, iterate, report_convergence
from streamdml.batch.lmnn import LMNN
from streamdml.batch.space import Space
from streamdml.compiled.losses import pair_gradient, squared_distances
from streamdml.neighbors.local import LocalKNN, Places, least

_MOST_COMPONENTS = 64
_NEGATIVES, _FIRST_STEPS, _BLOCK = 15, 8, 256


@dataclass(kw_only=True, eq=False, repr=False)
class MultiMetricLMNN(LocalKNN):
    """LMNN with a metric for each class or cluster, trained jointly (Weinberger and Saul 2009).

    The distance to a stored row is by that row's metric. It is asymmetric, so it is not a `Metric`.

    Parameters
    ----------
    n_neighbors
        Both the target neighbours and the rows that vote.
    n_parts
        The number of k-means clusters that each have a metric. By default each class has one.
    n_components
        The dimensions of the one global `LMNN` that the metrics start from. By default up to 64.
    regularization
        The pull of each metric toward that global one.
    push, standardize, max_iter, max_seconds, tol, random_state
        As for `LMNN`. The budget is for both stages together.

    Attributes
    ----------
    n_iter_, converged_
        The iterations that it took, and whether it met `tol` within its budget.

    """

    n_neighbors: int = 3
    n_parts: int | None = None
    n_components: int | None = None
    push: float = 0.5
    regularization: float = 10.0
    max_iter: int = 1000
    max_seconds: float | None = None
    tol: float = 1e-3
    random_state: Any = None

    def _learn(self, points: Floats, labels: Rows) -> None:
        descent = Descent(self.max_iter, self.max_seconds, self.tol)
        random = checks.generator(self.random_state)
        self._start = self._global_map(points, labels, descent, random)
        X = points @ self._start
        parts = labels if self.n_parts is None else _clusters(X, self.n_parts, random)
        classes = Partition(sampling.without_repeats(Evidence(X, labels)), random)
        terms = _Terms(X[classes.rows], parts[classes.rows], classes, self.n_neighbors, self.push)

        def objective(maps: Floats) -> tuple[float, Floats]:
            value, gradient = terms.loss(maps)
            for L, slope in zip(maps, gradient, strict=True):
                divergence, pull = log_det_divergence(L)
                value += self.regularization * divergence
                slope += self.regularization * pull
            return value, gradient

        maps = np.tile(np.eye(X.shape[1]), (parts.max() + 1, 1, 1))
        for steps in (_FIRST_STEPS * 2**doubling for doubling in itertools.count()):
            descent.converged &= not terms.search(maps)
            if descent.converged or descent.is_spent:
                break
            maps = descent.run(objective, maps, steps=steps)
        report_convergence(self, descent)
        self._stored = _Stored(X, parts, maps)

    def _global_map(
        self, points: Floats, labels: Rows, descent: Descent, random: np.random.Generator
    ) -> Floats:
        solver = LMNN(
            n_neighbors=self.n_neighbors,
            n_components=min(self.n_components or _MOST_COMPONENTS, points.shape[1]),
            push=self.push,
        )
        space = Space(points, standardize=False, reduce=True)
        evidence = Evidence(space.points, sampling.without_repeats(Evidence(points, labels)))
        L = iterate(solver, evidence, Run(descent, random, None, space))
        descent.converged = False
        return space.outward(L).T

    def _nearest(self, points: Floats) -> Places:
        return self._stored.order[least(self._stored.squares(points @ self._start), self._voters)]


def _clusters(X: Floats, count: int, random: np.random.Generator) -> Rows:
    count = min(count, len(np.unique(X, axis=0)))
    parts: Rows = KMeans(count, n_init=3, random_state=checks.seed(random)).fit_predict(X)
    return parts


class _Stored:
    """The training rows, each mapped by its part's metric. `order` sorts them by part."""

    def __init__(self, X: Floats, parts: Rows, maps: Floats) -> None:
        grouped = Partition(parts)
        self.order = grouped.rows.astype(np.int64)
        self._maps, self._slices = maps[grouped.numbers], grouped.slices()
        self._mapped = [X[self.order[part]] @ L.T for L, part in self._each()]

    def squares(self, points: Floats) -> Floats:
        """Return the squared distance from each of `points` to each row."""
        squares = np.empty((len(points), len(self.order)))
        for (L, part), rows in zip(self._each(), self._mapped, strict=True):
            Z = points @ L.T
            left = np.column_stack([Z, np.ones(len(Z)), np.square(Z).sum(axis=1)])
            right = np.column_stack([-2 * rows, np.square(rows).sum(axis=1), np.ones(len(rows))])
            np.matmul(left, right.T, out=squares[:, part])
        return squares

    def _each(self) -> "zip[tuple[Floats, slice]]":
        return zip(self._maps, self._slices, strict=True)


class _Terms:
    """The loss, on rows that are sorted by class, over the impostors that some search has found.

    A pair (i, j) is measured by j's metric. So each row is mapped once for each metric that it is
    measured by. Each such image of a row is called a view.
    """

    def __init__(self, X: Floats, parts: Rows, classes: Partition, count: int, push: float) -> None:
        self._X, self._parts, self._classes, self._push = X, parts, classes, push
        targets = search.nearest_own(X, classes, min(count, classes.sizes.max()))
        self._pulled, self._has_target = paired(targets), targets != NONE
        self._active: NDArray[np.int64] = np.empty(0, np.int64)
        self._index()

    def search(self, maps: Floats) -> int:
        """Add each row's nearest negatives, and return how many of them were new impostors."""
        size, stored = len(self._X), _Stored(self._X, self._parts, maps)
        radii = self._margins(squared_distances(self._views(maps), self._pairs)).max(axis=1)
        labels, found, inside = self._classes.ranges[:, 0], [], []
        for start in range(0, size, _BLOCK):
            rows = np.arange(start, min(start + _BLOCK, size))
            squares = stored.squares(self._X[rows])
            squares[labels[rows, None] == labels[stored.order]] = np.inf
            negatives = least(squares, min(_NEGATIVES, size))
            squares = np.take_along_axis(squares, negatives, axis=1)
            pairs = rows[:, None] * size + stored.order[negatives]
            found.append(pairs[squares < 2 * radii[rows, None]])
            inside.append(pairs[squares < radii[rows, None]])
        missing = np.isin(np.concatenate(inside), self._active, assume_unique=True, invert=True)
        self._active = np.unique(np.concatenate([self._active, *found]))
        self._index()
        return int(missing.sum())

    def loss(self, maps: Floats) -> tuple[float, Floats]:
        """Return (1-μ) Σ p_ij + μ Σ max(0, 1 + p_ij - p_il), and its gradient.

        Here p_ij = ‖L_part(j) (x_i - x_j)‖².
        """
        Z, pulled = self._views(maps), len(self._pulled)
        squares, rows = squared_distances(Z, self._pairs), self._active // len(self._X)
        excess = np.maximum(self._margins(squares)[rows] - squares[pulled:, None], 0)
        violated = np.column_stack([np.bincount(rows, each, len(self._X)) for each in excess.T > 0])
        pulls = 1 - self._push + self._push * violated[self._has_target]
        slopes = np.concatenate([pulls, -self._push * (excess > 0).sum(axis=1)])
        by_views, gradient = pair_gradient(Z, self._pairs, slopes), np.zeros_like(maps)
        for part, views in self._by_part:
            gradient[part] = by_views[views].T @ self._viewed[views]
        return (1 - self._push) * squares[:pulled].sum() + self._push * excess.sum(), gradient

    def _margins(self, squares: Floats) -> Floats:
        margins = np.full(self._has_target.shape, -np.inf)
        margins[self._has_target] = 1 + squares[: len(self._pulled)]
        return margins

    def _index(self) -> None:
        size = len(self._X)
        pairs = np.vstack([self._pulled, np.column_stack(np.divmod(self._active, size))])
        keys = self._parts[pairs[:, 1:]].astype(np.int64) * size + pairs
        views, places = np.unique(keys, return_inverse=True)
        parts = Partition((views // size).astype(np.int32))
        self._pairs, self._viewed = as_rows(places, 2), self._X[views % size]
        self._by_part = list(zip(parts.numbers, parts.slices(), strict=True))

    def _views(self, maps: Floats) -> Floats:
        return np.vstack([self._viewed[views] @ maps[part].T for part, views in self._by_part])
