"""What the iterative solvers share: initialisation, a budget, and reporting convergence."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from streamdml.base import linalg
from streamdml.base.metric import Metric
from streamdml.base.validation.values import Floats
from streamdml.batch import checks, threads
from streamdml.batch.base import Solver
from streamdml.batch.descent import Descent
from streamdml.batch.evidence import Evidence, Rows
from streamdml.batch.scatter import leading_directions
from streamdml.batch.space import Space, components_for
from streamdml.compiled.losses import squared_distances
from streamdml.errors import InputError


class Run(NamedTuple):
    """The state of one fit. `init` is the user's metric, as a map of the evidence's points."""

    descent: Descent
    random: np.random.Generator
    init: Floats | None
    space: Space


@dataclass(kw_only=True, eq=False, repr=False)
class IterativeSolver(Solver):
    """A `Solver` that improves a start until it converges or its budget is spent.

    Parameters
    ----------
    init
        A `Metric` to start from.
    max_iter, max_seconds
        The budget. Past it, the best result so far is kept, with a `ConvergenceWarning`.
    tol
        It has converged when an iteration gains less than this share of the objective.
    random_state
        It breaks ties between neighbours and draws pairs. The same seed gives the same result.

    Attributes
    ----------
    n_iter_, converged_
        The iterations that it took, and whether it met `tol` within its budget.

    """

    init: Metric | None = None
    max_iter: int = 1000
    max_seconds: float | None = None
    tol: float = 1e-4
    random_state: Any = None

    _uses_threads: ClassVar[bool] = False

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        descent = Descent(self.max_iter, self.max_seconds, self.tol)
        init = None if self.init is None else self._inward(self.init, space)
        run = Run(descent, checks.generator(self.random_state), init, space)
        with threads.in_place_of_blas(len(evidence.points) if self._uses_threads else 0):
            L = self._iterate(evidence, run)
        report_convergence(self, descent)
        return L

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        raise NotImplementedError

    def _inward(self, metric: Metric, space: Space) -> Floats:
        L = space.inward(components_for(metric, self._feature_names, len(space.center)))
        if not L.any():
            raise InputError("the metric to start from puts every row at the same point")
        return L


def iterate(solver: IterativeSolver, evidence: Evidence, run: Run) -> Floats:
    """Return a solver's `L`, as a part of a larger fit whose budget `run` holds."""
    return solver._iterate(evidence, run)


def report_convergence(estimator: Any, descent: Descent) -> None:
    estimator.n_iter_, estimator.converged_ = descent.iterations, bool(descent.converged)
    if not descent.converged:
        limit = "max_iter" if descent.iterations >= estimator.max_iter else "max_seconds"
        warnings.warn(
            f"{type(estimator).__name__} did not converge within {limit}="
            f"{getattr(estimator, limit)}: the result is its best so far",
            ConvergenceWarning,
            stacklevel=5,
        )


def first_map(X: Floats, similar: Rows, rank: int | None, init: Floats | None) -> Floats:
    """Return an initial `L` of full rank, as descent never recovers a direction that it lacks."""
    width = X.shape[1]
    rank = min(rank or width, width)
    if init is None:
        return np.eye(width) if rank == width else leading_directions(X, similar, rank)
    L = principal_axes(X, init)[:rank]
    _, values, right = np.linalg.svd(L, full_matrices=len(L) < rank)
    values = np.pad(values, (0, rank - len(values)))
    start: Floats = np.maximum(values, 1e-3 * np.sqrt(np.mean(values**2)))[:, None] * right[:rank]
    return start


def sized_start(
    X: Floats, similar: Rows, rank: int | None, init: Floats | None, square: float
) -> tuple[float, Floats]:
    """Return a unit for `X`, and an initial `L` for `X / unit`.

    In that unit, the prior and `L` each give similar pairs a mean squared distance of `square`.
    """
    prior = first_map(X, similar, rank, None)
    unit = typical_length(X @ prior.T, similar) / math.sqrt(square)
    if init is None:
        return unit, prior
    L = first_map(X, similar, rank, init)
    return unit, L * unit * math.sqrt(square) / typical_length(X @ L.T, similar)


def principal_axes(X: Floats, L: Floats) -> Floats:
    """Rotate `L` so that its outputs are in order of decreasing variance. No distance changes."""
    Z = X @ L.T
    result: Floats = linalg.svd(Z.T @ Z)[2] @ L
    return result


def typical_length(Z: Floats, pairs: Rows) -> float:
    """Return the root mean square distance of the pairs, or a fallback if that is about 0."""
    spread = np.square(Z).sum(axis=1).mean()
    mean = squared_distances(Z, pairs).mean() if len(pairs) else 0.0
    return float(np.sqrt(mean if mean > 1e-12 * spread else spread / 100))
