"""Neighbourhood components analysis."""

import functools
from dataclasses import dataclass

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import search, threads
from streamdml.batch.descent import Loss, MapObjective
from streamdml.batch.evidence import Evidence, Partition, paired
from streamdml.batch.iterative import (
    IterativeSolver,
    Run,
    principal_axes,
    sized_start,
)
from streamdml.batch.scatter import pair_scatter
from streamdml.compiled.losses import softmax_loss

# The floor caps a row's loss, so that a few wrong labels cannot dominate the metric.
_FLOOR = 0.05
_CURVATURE_DIVISOR = 30  # Most rows' softmax is saturated, and adds no curvature.
# The prior is scaled so that a softmax has a few rows to choose from.
_NEIGHBOR_SQUARE = 3.0


@dataclass(kw_only=True, eq=False, repr=False)
class NCA(IterativeSolver):
    """Neighbourhood components analysis (Goldberger et al. 2004), from labels.

    It raises the chance that a row's softmax over distances picks a row of its own class.

    Parameters
    ----------
    n_components
        The number of dimensions to map to. By default, all. A sparse matrix needs it.
    n_candidates
        The softmax is over a row's nearest so many of its class, and so many of the rest.
    regularization
        The pull toward Euclidean distance. 0 turns it off.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    """

    n_components: int | None = None
    n_candidates: int = 20
    regularization: float = 5.0
    tol: float = 1e-3

    _uses_neighbors = _uses_threads = _takes_sparse = True

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        classes = Partition(evidence.labels, run.random)
        X = evidence.points[classes.rows]
        near = paired(search.nearest_own(X, classes, 3))
        unit, L = sized_start(X, near, self.n_components, run.init, _NEIGHBOR_SQUARE)
        X = X / unit
        objective = MapObjective(X, self.regularization, pair_scatter(X, near) / _CURVATURE_DIVISOR)

        loss_near = functools.partial(self._loss_near, classes=classes)
        return principal_axes(X, objective.minimise_in_rounds(loss_near, L, run.descent)) / unit

    def _loss_near(self, Z: Floats, classes: Partition) -> Loss:
        count = min(self.n_candidates, len(Z))
        own = search.nearest_own(Z, classes, count)
        candidates = np.hstack([own, search.nearest_negatives(Z, classes, count)])
        return lambda Z: threads.summed(softmax_loss, Z, candidates, count, _FLOOR)
