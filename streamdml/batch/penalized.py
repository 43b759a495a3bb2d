"""Penalised linear discriminant analysis."""

from dataclasses import dataclass

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch.evidence import Evidence, Partition
from streamdml.batch.iterative import IterativeSolver, Run
from streamdml.batch.lda import between_root, require_few_components
from streamdml.errors import InputError


@dataclass(kw_only=True, eq=False, repr=False)
class PenalizedLDA(IterativeSolver):
    """Sparse LDA (Witten and Tibshirani 2011), for labelled rows with very many features.

    Parameters
    ----------
    n_components
        At most one fewer than there are classes, which is the default.
    penalty
        λ: the higher, the fewer features a direction uses. By default 1/√features.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    """

    n_components: int | None = None
    penalty: float | None = None
    max_iter: int = 20_000
    tol: float = 1e-4

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        """Maximise wᵀS_b w - λ Σ σ_j |w_j| subject to wᵀ diag(S_w) w ≤ 1, for each direction w.

        This is the problem of Witten and Tibshirani (2011).
        """
        X, classes = evidence.points, Partition(evidence.labels)
        require_few_components(self.n_components, classes)
        spreads = np.maximum(classes.residuals(X).std(axis=0), 1e-3 * X.std(axis=0))
        root = between_root(X, classes) / spreads
        starts = [] if run.init is None else list(run.init * spreads)
        penalty = 1 / np.sqrt(X.shape[1]) if self.penalty is None else self.penalty
        directions, size = list[Floats](), np.linalg.norm(root)
        if not size:
            raise InputError("every class has the same mean, so no direction tells them apart")
        for _ in range(min(self.n_components or len(classes) - 1, X.shape[1])):
            values, left = np.linalg.eigh(root @ root.T)
            top = np.sqrt(max(values[-1], 0))
            if top <= 1e-7 * size:
                break
            # From a poor start the threshold leaves nothing, so the usual one is always tried too.
            tries = [*starts[len(directions) : len(directions) + 1], left[:, -1] @ root]
            found = [_sparse_direction(root / top, w, penalty, run) for w in tries if w.any()]
            w = max(found, key=lambda pair: pair[0])[1]
            if not w.any():
                break
            directions.append(w)
            taken = root @ w
            root = root - np.outer(taken, taken @ root) / (taken @ taken or 1)
        if not directions:
            raise InputError(f"penalty={penalty:g} leaves no feature: lower it")
        run.descent.converged = not run.descent.is_spent
        L: Floats = np.array(directions) / spreads
        return L

    @property
    def _mixes_features(self) -> bool:
        return False


def _sparse_direction(
    root: Floats, start: Floats, penalty: float, run: Run
) -> tuple[float, Floats]:
    """Return the objective and a sparse direction w, found by minorisation-maximisation.

    Each step is w ← soft(S_b w, λ/2), scaled to length 1. S_b's top eigenvalue is 1 here.
    """
    w, before = start / np.linalg.norm(start), -np.inf
    while w.any():
        pulled = root.T @ (root @ w)
        value = pulled @ w - penalty * np.abs(w).sum()
        if run.descent.is_spent or value - before <= run.descent.tol * abs(value):
            return value, w
        kept = np.sign(pulled) * np.maximum(np.abs(pulled) - penalty / 2, 0)
        before, w = value, kept / (np.linalg.norm(kept) or 1)
        run.descent.iterations += 1
    return -np.inf, w
