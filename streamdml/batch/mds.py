"""Classical multidimensional scaling."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import decomposition

from streamdml.base.validation.values import Floats
from streamdml.batch.embedding import Embedding
from streamdml.batch.evidence import Evidence
from streamdml.errors import InputError, brief


@dataclass(kw_only=True, eq=False, repr=False)
class MDS(Embedding):
    """Classical multidimensional scaling (Torgerson 1952), with Gower's formula for new points.

    Parameters
    ----------
    n_components
        The number of dimensions to map to.
    metric
        "euclidean" takes rows of features, and then equals `PCA`. With "precomputed", `fit` takes
        the n x n matrix of plain distances, for n up to 10,000, and `transform` takes each new
        point's distances to those n.
    standardize
        Scale each feature first. Off by default.

    """

    metric: str = "euclidean"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._has_distances
        return tags

    def _fit(self, evidence: Evidence) -> Self:
        if self.metric not in ("euclidean", "precomputed"):
            raise InputError(
                f'metric must be "euclidean" or "precomputed", not {brief(self.metric)}: for any '
                "other, pass its distances"
            )
        if self._has_distances and self.standardize:
            raise InputError("standardize is for features, not for precomputed distances")
        if self._has_distances and len(evidence.points) > 1:  # One row has its own error.
            self._require_size(len(evidence.points))
        return super()._fit(evidence)

    def _embed(self, points: Floats) -> Any:
        """Fit the top eigenvectors of -½ D², double centred: kernel PCA with that as the kernel."""
        if not self._has_distances:
            count = min(self.n_components, *points.shape)
            return decomposition.PCA(count, svd_solver="full").fit(points)
        kernel = _as_kernel(points)
        _require_distance_matrix(points)
        scaling = decomposition.KernelPCA(self.n_components, kernel="precomputed", random_state=0)
        try:
            return scaling.fit(kernel)
        except ValueError:
            raise InputError(
                f"these distances fit no Euclidean space of {self.n_components} dimensions, even "
                "roughly: lower n_components"
            ) from None

    def _place(self, points: Floats) -> Floats:
        placed = super()._place(_as_kernel(points) if self._has_distances else points)
        return np.pad(placed, [(0, 0), (0, self.n_components - placed.shape[1])])

    @property
    def _has_distances(self) -> bool:
        return self.metric == "precomputed"

    @property
    def _may_center(self) -> bool:
        return not self._has_distances


def _as_kernel(distances: Floats) -> Floats:
    if distances.min() < 0:
        raise InputError("Negative values in data: a distance is 0 or more")
    return -0.5 * distances**2


def _require_distance_matrix(matrix: Floats) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"a matrix of distances must be square, not {matrix.shape}")
    if max(np.abs(matrix - matrix.T).max(), matrix.diagonal().max()) > 1e-3 * matrix.max():
        raise InputError("a matrix of distances must be symmetric, with zeros on its diagonal")
