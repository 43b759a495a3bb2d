"""The global form of DANN, which reduces dimension."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import checks, scatter
from streamdml.batch.base import Solver
from streamdml.batch.evidence import Evidence, Partition
from streamdml.batch.space import Space
from streamdml.compiled import dann

# In many dimensions, the neighbours of fully sphered rows are a matter of chance.
_LEAST_SHRINKAGE = 0.7


@dataclass(kw_only=True, eq=False, repr=False)
class SubDANN(Solver):
    """The directions in which class boundaries are crossed (Hastie and Tibshirani 1996).

    Unlike `LDA`, it finds them where the class means coincide, as for one ring within another.

    Parameters
    ----------
    n_components
        The number of dimensions to map to. By default, all.
    neighborhood_size
        As for `DANN`.
    sample_size
        The most rows whose neighbourhoods are looked at.
    shrinkage
        From 0, the paper's, to 1: how far the covariance that spheres the rows is drawn toward I.
        By default 0.7, or the features over the rows if that is more.
    random_state
        It draws those rows.
    standardize
        As for every `Solver`.

    """

    n_components: int | None = None
    neighborhood_size: int | None = None
    sample_size: int = 1000
    shrinkage: float | None = None
    random_state: Any = None

    _uses_neighbors = True

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Return the top eigenvectors of the mean local B on sphered rows, each weighted by √λ."""
        classes, random = Partition(evidence.labels), checks.generator(self.random_state)
        X = evidence.points[classes.rows]
        amount = (
            np.clip(space.width / len(X), _LEAST_SHRINKAGE, 1)
            if self.shrinkage is None
            else self.shrinkage
        )
        total = scatter.estimate(X - X.mean(axis=0), len(X) - 1, space.width, amount)
        sphere = scatter.inverse_root(total)
        rows = dann.stored(X @ sphere, evidence.labels[classes.rows])
        centers = rows.points[random.permutation(len(X))[: self.sample_size]]
        size = dann.neighborhood_size(len(X), self.neighborhood_size)
        between = dann.mean_between(rows, centers, size)
        if not between.any():  # No neighbourhood has two classes, so the boundaries lie farther.
            between = scatter.second_moment(classes.means(X) @ sphere)
        L: Floats = scatter.weighted_directions(between, np.eye(len(between))) @ sphere
        return L[: self.n_components]
