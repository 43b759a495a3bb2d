"""Maximally collapsing metric learning."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import sampling, scatter
from streamdml.batch.descent import MapObjective
from streamdml.batch.evidence import Evidence, Partition, Rows
from streamdml.batch.iterative import (
    IterativeSolver,
    Run,
    principal_axes,
    sized_start,
)

_BLOCK = 128


@dataclass(kw_only=True, eq=False, repr=False)
class MCML(IterativeSolver):
    """Maximally collapsing metric learning (Globerson and Roweis 2005), from labels.

    It tries to map each class to one point, far from the others.

    Parameters
    ----------
    n_components
        The number of dimensions to map to. By default, all.
    regularization
        The pull toward Euclidean distance. 0 is the paper's problem.
    sample_size
        Rows are split into samples of about this size, and compared within theirs.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    """

    n_components: int | None = None
    regularization: float = 1.0
    sample_size: int = 1000

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        samples = sampling.stratified_samples(evidence.labels, self.sample_size, run.random)
        similar, _ = sampling.pairs_of_both_kinds(evidence, len(evidence.points), run.random)
        unit, L = sized_start(evidence.points, similar, self.n_components, run.init, 1)
        X = evidence.points / unit
        curvature = scatter.pair_scatter(X, similar) * len(X) / len(similar)
        objective = MapObjective(X, self.regularization, curvature)
        loss = partial(_loss, [(rows, Partition(evidence.labels[rows])) for rows in samples])
        return principal_axes(X, objective.minimise(loss, L, run.descent)) / unit


def _loss(samples: list[tuple[Rows, Partition]], Z: Floats) -> tuple[float, Floats]:
    total, gradient = 0.0, np.zeros_like(Z)
    for rows, classes in samples:
        value, gradient[rows] = _collapse(Z[rows], classes)
        total += value
    return total, gradient


def _collapse(Z: Floats, classes: Partition) -> tuple[float, Floats]:
    """Return Σ_i KL(P⁰_i ‖ P_i), with P_ij ∝ exp(-p_ij), and its gradient.

    This is the loss of Globerson and Roweis (2005). P⁰_i is uniform over the rest of i's class, and
    a row that is alone in its class has no term. The derivative by p_ij is P⁰_ij - P_ij.
    """
    # The terms in P⁰ add up to each class's scatter about its mean.
    sizes = classes.row_sizes
    others, residuals = np.maximum(sizes - 1, 1), classes.residuals(Z)
    weighted = (2 * sizes / others)[:, None] * residuals
    value = np.vdot(weighted, residuals) - np.log(others).sum()
    gradient = np.empty_like(Z)
    gradient[classes.rows] = 2 * weighted

    norms, anchors = np.einsum("ij,ij->i", Z, Z), classes.rows[sizes > 1]
    for start in range(0, len(anchors), _BLOCK):
        rows = anchors[start : start + _BLOCK]
        P = 2 * Z[rows] @ Z.T - norms
        P[np.arange(len(rows)), rows] = -np.inf
        peaks = P.max(axis=1)
        P -= peaks[:, None]
        np.exp(P, out=P)
        sums = P.sum(axis=1)
        P /= sums[:, None]
        value += np.sum(peaks - norms[rows] + np.log(sums))
        gradient[rows] -= 2 * (Z[rows] - P @ Z)
        gradient -= 2 * (P.sum(axis=0)[:, None] * Z - P.T @ Z[rows])
    return value, gradient
