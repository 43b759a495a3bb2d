"""Metric learning for kernel regression."""

import functools
import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import search, threads
from streamdml.batch.descent import Loss, MapObjective
from streamdml.batch.evidence import Evidence, Partition, Rows, paired
from streamdml.batch.iterative import IterativeSolver, Run, principal_axes, sized_start
from streamdml.batch.scatter import pair_scatter
from streamdml.compiled.estimate import REACH
from streamdml.compiled.losses import kernel_regression_loss
from streamdml.compiled.mlkr import JUDGED_FROM

_LEAST_ERROR = 1e-4  # as a share of the targets' variance
_CURVATURE_DIVISOR = 30
_NEIGHBOR_SQUARE = 2.0
_FIRST_RANK = 32
_SLICES = 8  # of the targets' range, as classes from which a start of low rank is found


@dataclass(kw_only=True, eq=False, repr=False)
class MLKR(IterativeSolver):
    """Metric learning for kernel regression (Weinberger and Tesauro 2007), from numeric targets.

    It lowers the squared error of each row's estimate: the other rows' targets, weighted by a
    softmax over their distances. Put a nearest-neighbours regressor after it.

    Parameters
    ----------
    n_components
        The number of dimensions to map to. By default, all. A sparse matrix needs it.
    n_candidates
        The softmax is over a row's nearest so many.
    regularization
        The pull toward Euclidean distance. 0 turns it off.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    """

    n_components: int | None = None
    n_candidates: int = 48
    regularization: float = 0.3

    _takes = ("targets",)
    _uses_threads = _takes_sparse = True

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        order = run.random.permutation(len(evidence.points))  # No tie follows the rows' order.
        X, y = evidence.points[order], _standardized(evidence.targets[order])
        width, L = X.shape[1], run.init
        rank = min(self.n_components or width, width)
        # In a narrow map a direction that it lacks has no slope, so a wider one comes first.
        for each in sorted({min(max(2 * rank, _FIRST_RANK), width), rank}, reverse=True):
            L = self._descend(X, y, each, L, run)
        return cast(Floats, L)

    def _descend(self, X: Floats, y: Floats, rank: int, start: Floats | None, run: Run) -> Floats:
        near = paired(search.nearest(X, 3))
        alike = near if rank == X.shape[1] else _of_like_targets(X, y)
        unit, L = sized_start(X, alike, rank, start, _NEIGHBOR_SQUARE)
        X = X / unit
        objective = MapObjective(X, self.regularization, pair_scatter(X, near) / _CURVATURE_DIVISOR)
        loss_near = functools.partial(self._loss_near, y)
        return principal_axes(X, objective.minimise_in_rounds(loss_near, L, run.descent)) / unit

    def _loss_near(self, y: Floats, Z: Floats) -> Loss:
        """Return `n/2 · log(1 + mean(e²) / least)`, whose slope stays as the error falls."""
        count = len(Z)
        candidates = np.ascontiguousarray(search.nearest(Z, min(self.n_candidates, count - 1)))

        def loss(Z: Floats) -> tuple[float, Floats]:
            squares, gradient = threads.summed(kernel_regression_loss, Z, candidates, y)
            mean = squares / count + _LEAST_ERROR
            return count / 2 * math.log(mean / _LEAST_ERROR), gradient / (2 * mean)

        return loss


def _standardized(y: Floats) -> Floats:
    """Return the targets with a deviation of 1. An outlier is first clipped."""
    low, high = np.sort(y)[[1, -2]]
    if len(y) > JUDGED_FROM and high > low:
        is_wild = np.maximum(low - y, y - high) > REACH * (high - low)
        y = np.where(is_wild, y.clip(low, high), y)
    targets: Floats = (y - low) / (np.abs(y - low).max() or 1.0)
    targets /= targets.std() or 1.0
    return targets


def _of_like_targets(X: Floats, y: Floats) -> Rows:
    """Pair each row with its nearest among those whose targets are in the same quantile."""
    bounds = np.quantile(y, np.arange(1, _SLICES) / _SLICES)
    slices = Partition(np.searchsorted(bounds, y).astype(np.int32))
    pairs = slices.rows[paired(search.nearest_own(X[slices.rows], slices, 3))]
    return pairs if len(pairs) else paired(search.nearest(X, 3))
