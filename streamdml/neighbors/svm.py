"""Nearest neighbours with feature weights from a support vector machine."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from streamdml.base.validation.values import Floats
from streamdml.batch.evidence import Rows
from streamdml.neighbors.local import LocalKNN, Places, least

_STEPS = 6


@dataclass(kw_only=True, eq=False, repr=False)
class SVMWeightedKNN(LocalKNN):
    """k-NN with local feature weights from an SVM (Domeniconi and Gunopulos 2001).

    Features count most where they cross the boundary between a query's two likeliest classes.

    Parameters
    ----------
    sharpness
        How much the weights differ for a query on the boundary. 0 is Euclidean distance.
    C, gamma
        As in scikit-learn's `SVC`, whose kernel here is the RBF.
    n_neighbors, standardize
        As for every `LocalKNN`.

    """

    sharpness: float = 4.0
    C: float = 1.0
    gamma: float | None = None

    def _learn(self, points: Floats, labels: Rows) -> None:
        self._points, width = points, points.shape[1]
        self._gamma = 1 / width if self.gamma is None else self.gamma * self._unit**2
        self._svm = SVC(C=self.C, gamma=self._gamma).fit(points, labels)

    def _nearest(self, points: Floats) -> Places:
        weights = self._weights(points)
        return least(
            weights @ self._points.T**2 - 2 * (weights * points) @ self._points.T, self._voters
        )

    def _weights(self, points: Floats) -> Floats:
        """Return each point's feature weights, w ∝ exp(A |n|).

        n is the boundary's unit normal where it is nearest, and A decays with the distance to it.
        """
        scores = self._svm.decision_function(points)
        top_two = (
            np.sort(least(-scores, 2)) if scores.ndim == 2 else np.tile([0, 1], (len(points), 1))
        )
        exponents = np.empty_like(points)
        for pair in np.unique(top_two, axis=0):
            these = (top_two == pair).all(axis=1)
            normals, distances = _Boundary(self._svm, *pair).nearest(points[these])
            closeness = np.exp(-self._gamma * distances**2)
            exponents[these] = self.sharpness * closeness[:, None] * np.abs(normals)
        weights: Floats = softmax(exponents, axis=1)
        return weights


class _Boundary:
    """The decision boundary of two of an SVM's classes: f(x) = b + Σ a_i exp(-γ ‖x - s_i‖²) = 0."""

    def __init__(self, svm: SVC, first: int, second: int) -> None:
        owners, classes = np.repeat(svm.classes_, svm.n_support_), len(svm.classes_)
        # libsvm keeps, for each support vector, a coefficient against each other class.
        coefficients = np.where(owners == first, svm.dual_coef_[second - 1], svm.dual_coef_[first])
        used = np.isin(owners, (first, second)) & (coefficients != 0)
        self._vectors, self._coefficients = svm.support_vectors_[used], coefficients[used]
        self._offset = svm.intercept_[first * (2 * classes - first - 3) // 2 + second - 1]
        self._gamma = svm.gamma

    def nearest(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the unit normals at the nearest boundary points, and the distances to those.

        The boundary points are found by Newton's method.
        """
        places, longest = points.copy(), 0.5 / np.sqrt(self._gamma)
        for _ in range(_STEPS):
            values, gradients = self.at(places)
            slopes = np.linalg.norm(gradients, axis=1) + 1e-100
            normals = gradients / slopes[:, None]
            places -= np.clip(values / slopes, -longest, longest)[:, None] * normals
        return normals, np.linalg.norm(places - points, axis=1)

    def at(self, points: Floats) -> tuple[Floats, Floats]:
        """Return f and its gradient."""
        terms = rbf_kernel(points, self._vectors, self._gamma) * self._coefficients
        sums = terms.sum(axis=1)
        return sums + self._offset, 2 * self._gamma * (
            terms @ self._vectors - sums[:, None] * points
        )
