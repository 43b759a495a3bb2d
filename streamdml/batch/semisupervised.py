"""Semi-supervised local Fisher discriminant analysis."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from streamdml.base.validation.values import Floats
from streamdml.batch import checks, sampling, scatter
from streamdml.batch.evidence import NONE, Evidence, Partition, Rows
from streamdml.batch.lfda import LFDA
from streamdml.batch.space import Space

_BETAS = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1, 0.03)
_USUAL_BETA = 0.3
_FOLDS, _MOST_VALIDATION_ROWS = 5, 2000


@dataclass(kw_only=True, eq=False, repr=False)
class SemiSupervisedLFDA(LFDA):
    """SELF (Sugiyama et al. 2010), from a few labels and many rows without.

    Parameters
    ----------
    beta
        From 0, which is `LFDA`, to 1, which has `PCA`'s directions. By default it is chosen by
        cross-validation on the labelled rows.
    unlabeled
        The label that means none.
    random_state
        It draws the folds.
    n_components, affinity, n_neighbors, bandwidth, shrinkage, standardize
        As for `LFDA`.

    Attributes
    ----------
    beta_
        The one that was used.

    """

    beta: float | None = None
    unlabeled: Hashable = -1
    random_state: Any = None

    _takes = ("labels", "unlabeled points")

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        X, labels = evidence.points, evidence.labels
        # The scatters are sums, divided by the number of labels, so more rows give more weight.
        total = X.T @ X / np.count_nonzero(labels != NONE)
        random = checks.generator(self.random_state)
        self.beta_ = self.beta
        if self.beta_ is None:
            sampled = sampling.thinned(labels, _MOST_VALIDATION_ROWS, random)
            self.beta_ = self._best_beta(X, sampled, total, space, random)
        return self._blended(self._fisher_pair(X, labels, space), total, self.beta_)

    def _blended(self, pair: tuple[Floats, Floats], total: Floats, beta: float) -> Floats:
        """Return the directions for S_b ← (1-β) S_b + β S_total, and S_w ← (1-β) S_w + β I.

        This is from Sugiyama et al. (2010). I is scaled to the size of S_w, so that β does not
        depend on the features' unit.
        """
        sphere = scatter.shrunk(pair[1], 1)
        between, within = (1 - beta) * pair[0] + beta * total, (1 - beta) * pair[1] + beta * sphere
        return scatter.weighted_directions(between, within)[: self.n_components]

    def _best_beta(
        self, X: Floats, labels: Rows, total: Floats, space: Space, random: np.random.Generator
    ) -> float:
        """Choose β by cross-validation.

        Of the values within half a standard error of the best, take the nearest to `_USUAL_BETA`.
        """
        rows = Partition(labels, random).rows
        hits = np.zeros((len(_BETAS), len(rows)))
        X, labels = X[rows], labels[rows]
        for fold in range(min(_FOLDS, len(rows))):
            test = np.arange(len(rows)) % _FOLDS == fold
            pair = self._fisher_pair(X[~test], labels[~test], space)
            same = labels[test, None] == labels[~test]
            for place, beta in enumerate(_BETAS):
                Z = X @ self._blended(pair, total, beta).T
                hits[place, test] = _soft_hits(cdist(Z[test], Z[~test]), same)
        behind = hits[hits.sum(axis=1).argmax()] - hits
        is_close = behind.mean(axis=1) <= behind.std(axis=1) / np.sqrt(4 * len(rows))
        return min(itertools.compress(_BETAS, is_close), key=lambda beta: abs(beta - _USUAL_BETA))


def _soft_hits(distances: Floats, same: Any) -> Floats:
    """Score each row from -1 to 1, by how much nearer its own class is than any other.

    With few labels, plain accuracy is too coarse to choose by.
    """
    own, other = (np.where(kind, distances, 1e200).min(axis=1) for kind in (same, ~same))
    hits: Floats = np.tanh(10 * (other - own) / (other + own + 1e-300))
    return hits
