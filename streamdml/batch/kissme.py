"""KISSME: a metric from the likelihood ratio of two Gaussians."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import checks, sampling, scatter
from streamdml.batch.base import FromPairs
from streamdml.batch.evidence import Evidence, Rows
from streamdml.batch.space import Space


@dataclass(kw_only=True, eq=False, repr=False)
class KISSME(FromPairs):
    """KISSME (Köstinger et al. 2012), in closed form from labels or pairs of both kinds.

    Parameters
    ----------
    n_components
        The number of dimensions to map to. By default, all.
    shrinkage
        From 0 to 1: how far covariances are drawn toward a sphere. By default the data decide.
    max_pairs, random_state
        The most pairs of each kind that are drawn from labels, and the seed for that.
    standardize
        As for every `Solver`.

    """

    n_components: int | None = None
    shrinkage: float | None = None
    max_pairs: int = 20_000
    random_state: Any = None

    _takes = ("labels", "similar pairs", "dissimilar pairs", "chunklets")

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Return the `L` of M = Σ_S⁻¹ - Σ_D⁻¹, clipped to be positive semi-definite.

        This is from Köstinger et al. (2012). In the basis where Σ_S is I and Σ_D is diag(λ), M is
        diag(1 - 1/λ). Clipping in that basis does not depend on the features' units.
        """
        random = checks.generator(self.random_state)
        similar, dissimilar = sampling.pairs_of_both_kinds(evidence, self.max_pairs, random)
        within, between = (self._moment(space, pairs) for pairs in (similar, dissimilar))
        ratios, directions = scatter.fisher(between, within)
        # The floor leaves a metric even if dissimilar pairs are nowhere farther apart.
        weights = np.maximum(1 - 1 / np.maximum(ratios, 1), 1e-12)
        return (np.sqrt(weights)[:, None] * directions)[: self.n_components]

    def _moment(self, space: Space, pairs: Rows) -> Floats:
        independent = min(len(pairs), int(np.count_nonzero(np.bincount(pairs.ravel()))))
        rows = scatter.differences(space.points, pairs)
        return scatter.estimate(rows, independent, space.width, self.shrinkage)
