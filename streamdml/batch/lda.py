"""Linear discriminant analysis."""

from dataclasses import dataclass

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import scatter
from streamdml.batch.base import Solver
from streamdml.batch.evidence import Evidence, Partition
from streamdml.batch.space import Space
from streamdml.errors import InputError


@dataclass(kw_only=True, eq=False, repr=False)
class LDA(Solver):
    """Linear discriminant analysis (Fisher 1936), from labels.

    Parameters
    ----------
    n_components
        At most one fewer than there are classes, which is the default.
    shrinkage
        From 0 to 1: how far covariances are drawn toward a sphere. By default the data decide.
    standardize
        As for every `Solver`.

    """

    n_components: int | None = None
    shrinkage: float | None = None

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Return the top solutions of S_b w = λ S_w w (Fisher 1936)."""
        X, classes = evidence.points, Partition(evidence.labels)
        require_few_components(self.n_components, classes)
        within = scatter.estimate(
            classes.residuals(X), len(X) - len(classes), space.width, self.shrinkage
        )
        root = between_root(X, classes)
        return scatter.discriminants(root.T @ root, within, self.n_components)


def between_root(X: Floats, classes: Partition) -> Floats:
    """Return B, with one row for each class, for which S_b = BᵀB."""
    root: Floats = (classes.means(X) - X.mean(axis=0)) * np.sqrt(classes.sizes / len(X))[:, None]
    return root


def require_few_components(count: int | None, classes: Partition) -> None:
    if (count or 0) >= len(classes):
        raise InputError(
            f"n_components is {count}, but {len(classes)} classes give at most "
            f"{len(classes) - 1}: LFDA has no such limit"
        )
