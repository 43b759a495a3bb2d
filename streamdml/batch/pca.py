"""Principal component analysis."""

from dataclasses import dataclass

import numpy as np
from sklearn import decomposition

from streamdml.base.validation.values import Floats
from streamdml.batch.base import Solver, Unsupervised
from streamdml.batch.evidence import Evidence
from streamdml.batch.space import Space


@dataclass(kw_only=True, eq=False, repr=False)
class PCA(Unsupervised, Solver):
    """scikit-learn's principal component analysis, as a `Metric`. It needs no labels.

    Parameters
    ----------
    n_components
        The number of dimensions to map to. By default, all.
    whiten
        Give each output a variance of 1. With all of them, that is Mahalanobis's own distance.
    standardize
        Off by default: without labels, the features' sizes are all there is to go by.

    Attributes
    ----------
    explained_variance_ratio_
        Each output's share of the variance.

    """

    n_components: int | None = None
    whiten: bool = False
    standardize: bool = False

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        found = decomposition.PCA(svd_solver="full").fit(evidence.points)
        spreads = np.sqrt(found.explained_variance_)
        # The rest is rounding error, which whitening would blow up.
        kept = np.flatnonzero(spreads > 1e-12 * spreads[0])[: self.n_components]
        self.explained_variance_ratio_ = found.explained_variance_ratio_[kept]
        L: Floats = found.components_[kept] / (spreads[kept, None] if self.whiten else 1)
        return L
