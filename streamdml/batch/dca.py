"""Discriminative components analysis."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import checks, scatter
from streamdml.batch.base import Solver
from streamdml.batch.evidence import Evidence, Partition
from streamdml.batch.space import Space
from streamdml.errors import InputError


@dataclass(kw_only=True, eq=False, repr=False)
class DCA(Solver):
    """Discriminative components analysis (Hoi et al. 2006), from labels or chunklets.

    It is LDA for chunklets of which some are known to differ.

    Parameters
    ----------
    n_components
        By default, as many as separate conflicting chunklets.
    shrinkage
        From 0 to 1: how far covariances are drawn toward a sphere. By default the data decide.
    unlabeled
        The label that means none.
    standardize
        As for every `Solver`.

    """

    n_components: int | None = None
    shrinkage: float | None = None
    unlabeled: Hashable = None

    _takes = ("labels", "chunklets")

    def fit_chunklets(self, X: Any, groups: Any, conflicts: Any = None) -> Self:
        """Learn from rows, the group of each, and the pairs of groups that are known to differ.

        A row whose group is -1 or None is in none. Without `conflicts`, all groups differ.
        """
        evidence = checks.chunklets(self, X, groups, () if conflicts is None else conflicts)
        if conflicts is None:
            evidence = Evidence(evidence.points, labels=evidence.chunklets)
        return self._fit(evidence)

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Maximise Fisher's ratio of two mean scatters (Hoi et al. 2006).

        The between scatter is the mean of (m_i - m_j)(m_i - m_j)ᵀ over conflicts, and the within
        scatter is the mean of the chunklets' covariances.
        """
        X = evidence.points
        classes, chunklets = parts = Partition(evidence.labels), Partition(evidence.chunklets)
        conflicts = np.searchsorted(chunklets.numbers, evidence.conflicts).astype(np.int32)
        count = len(conflicts) + len(classes) * (len(classes) - 1) // 2
        independent = sum(len(part.rows) - len(part) for part in parts)
        if not count:
            raise InputError("no two chunklets are known to differ: RCA can do without that")
        if not independent:
            raise InputError("no chunklet has two points, so no two are known to be alike")
        between = scatter.pair_scatter(chunklets.means(X), conflicts)
        if len(classes):
            spread = classes.means(X)
            spread -= spread.mean(axis=0)
            between += len(classes) * spread.T @ spread
        residuals = np.vstack([part.residuals(X) for part in parts])
        sizes = np.concatenate([part.row_sizes for part in parts])
        residuals *= np.sqrt(len(sizes) / sizes / sum(map(len, parts)))[:, None]
        within = scatter.estimate(residuals, independent, space.width, self.shrinkage)
        return scatter.discriminants(between / count, within, self.n_components)
