"""A metric from a logistic model of pairs."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from streamdml.base.validation.values import Floats
from streamdml.batch import checks, sampling, scatter
from streamdml.batch.base import FromPairs
from streamdml.batch.evidence import Evidence
from streamdml.batch.iterative import IterativeSolver, Run


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticMetric(IterativeSolver, FromPairs):
    """A weight for each principal axis, by logistic regression on pairs (Yang and Jin 2006).

    `predict_pairs` gives probabilities.

    Parameters
    ----------
    n_components
        The number of principal axes. By default, all.
    regularization
        A ridge on the weights, which keeps them finite. 0 is the paper's problem.
    max_pairs
        The most pairs of each kind that are drawn from labels.
    unlabeled
        The label that means none. Such rows count toward the axes.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    Attributes
    ----------
    squared_threshold_
        The squared distance at which a pair is as likely similar as not.

    """

    n_components: int | None = None
    regularization: float = 1.0
    max_pairs: int = 10_000
    unlabeled: Hashable = None
    tol: float = 1e-6

    _takes = ("labels", "similar pairs", "dissimilar pairs", "chunklets", "unlabeled points")

    def predict_pairs(self, A: Any, B: Any) -> Floats:
        """Return the probability that each pair is similar, among pairs like those learned from."""
        check_is_fitted(self)
        first, second = (checks.table(self, X, reset=False) for X in (A, B))
        probabilities: Floats = expit(
            self.squared_threshold_ - self.metric_.squared_distance(first, second)
        )
        return probabilities

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        """Fit P(similar) = 1 / (1 + exp(p - μ)), with M = Σ γ_k e_k e_kᵀ (Yang and Jin 2006)."""
        X = evidence.points
        similar, dissimilar = sampling.pairs_of_both_kinds(evidence, self.max_pairs, run.random)
        variances, axes = np.linalg.eigh(scatter.second_moment(X))
        axes = axes.T[variances > 1e-12 * variances[-1]][::-1][: self.n_components]
        signs = np.repeat([1.0, -1.0], [len(similar), len(dissimilar)])
        squares = scatter.differences(X @ axes.T, np.vstack([similar, dissimilar])) ** 2
        # Each weight is found in the unit of its own axis, and so is the penalty's pull to 0.
        units = squares.mean(axis=0) + 1e-3 * squares.mean() + 1e-300
        squares /= units

        def loss(unknowns: Floats) -> tuple[float, Floats]:
            weights, threshold = unknowns[:-1], unknowns[-1]
            errors = signs * (squares @ weights - threshold)
            slopes, penalty = signs * expit(errors), self.regularization * weights
            value = np.logaddexp(0, errors).sum() + penalty @ weights / 2
            return value, np.append(slopes @ squares + penalty, -slopes.sum())

        start = units / units.sum()
        if run.init is not None:
            start = np.square(run.init @ axes.T).sum(axis=0) * units
        found = run.descent.run(loss, np.append(start, start.sum()), least=0)
        self.squared_threshold_ = float(found[-1])
        # The floor leaves a metric even if no axis tells the two kinds of pair apart.
        weights = found[:-1] / units + 1e-12 / units.sum()
        L: Floats = np.sqrt(weights)[:, None] * axes
        return L
