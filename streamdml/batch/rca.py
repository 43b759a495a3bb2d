"""Relevant components analysis."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import checks, scatter
from streamdml.batch.base import FromPairs
from streamdml.batch.evidence import Evidence, Partition
from streamdml.batch.space import Space
from streamdml.errors import InputError


@dataclass(kw_only=True, eq=False, repr=False)
class RCA(FromPairs):
    """Relevant components analysis (Bar-Hillel et al. 2003), from what is known to be alike.

    It whitens the variation within classes, chunklets or similar pairs.

    Parameters
    ----------
    n_components
        Keep the directions with the most total variance against that within.
    shrinkage
        From 0 to 1: how far covariances are drawn toward a sphere. By default the data decide.
    unlabeled
        The label that means none. Such rows count toward the total variance.
    standardize
        As for every `Solver`.

    """

    n_components: int | None = None
    shrinkage: float | None = None
    unlabeled: Hashable = None

    _takes = ("labels", "similar pairs", "chunklets", "unlabeled points")

    def fit_chunklets(self, X: Any, groups: Any) -> Self:
        """Learn from rows and the group of each. A row whose group is -1 or None is in none."""
        return self._fit(checks.chunklets(self, X, groups))

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Return the `L` of M = C⁻¹ (Bar-Hillel et al. 2003).

        C is the pooled covariance within chunklets.
        """
        X = evidence.points
        if len(evidence.dissimilar):
            raise InputError("RCA cannot learn from dissimilar pairs: pass only the similar ones")
        parts = [Partition(evidence.labels), Partition(evidence.chunklets)]
        halves = scatter.differences(X, evidence.similar) / 2
        residuals = [part.residuals(X)[part.row_sizes > 1] for part in parts]
        independent = len(halves) + sum(len(part.rows) - len(part) for part in parts)
        if not independent:
            raise InputError("no chunklet has two points, so no two are known to be alike")
        within = scatter.estimate(
            np.vstack([*residuals, halves, -halves]), independent, space.width, self.shrinkage
        )
        return scatter.fisher(scatter.second_moment(X), within)[1][: self.n_components]
