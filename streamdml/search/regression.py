"""A softmax regression over lists, fitted online, with a standard error for each weight."""

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.values import Floats

_KEPT = 0.9999  # of the evidence, for each list


class SoftmaxRegression(Saved):
    """A result's share of its list's clicks is in proportion to `exp(w · x)`.

    This is the online Laplace approximation (Spiegelhalter and Lauritzen 1990). A batch with the
    gradient g and the curvature H takes one Newton step on a quadratic model of all the lists:

        P ← kP + H        b ← kb + Hw + g        w ← (P + P₀)⁻¹ (b + P₀w₀)
    """

    saved = {"precision": Array("inputs", "inputs"), "information": Array("inputs")}

    def __init__(self, means: Floats, deviations: Floats) -> None:
        self._prior_means, self._prior_precision = means, np.diag(deviations**-2.0)
        self.precision, self.information = np.zeros((len(means), len(means))), np.zeros(len(means))
        self._solve()

    @property
    def leads(self) -> Floats:
        """How far each weight is above 0, in standard errors."""
        leads: Floats = self.weights / np.sqrt(self._covariance.diagonal())
        return leads

    def learn(self, X: Floats, clicks: Floats, shares: Floats, sizes: NDArray[np.intp]) -> None:
        """Learn from lists of these `sizes`, end to end. Each result counts by its share."""
        starts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        odds, clicks = shares * np.exp(np.clip(X @ self.weights, -30, 30)), shares * clicks
        chances = odds / np.add.reduceat(odds, starts)[owners]
        X = X - np.add.reduceat(chances[:, None] * X, starts)[owners]
        expected = chances * np.add.reduceat(clicks, starts)[owners]
        curvature, kept = X.T @ (expected[:, None] * X), _KEPT ** len(sizes)
        self.precision = kept * self.precision + curvature
        self.information = kept * self.information + curvature @ self.weights + clicks @ X
        self._solve()

    def without(self, dropped: NDArray[np.intp]) -> tuple[Floats, Floats]:
        """Return the best weights when these must be 0, and their standard errors."""
        across = self._covariance[:, dropped]
        gain = across @ np.linalg.inv(across[dropped])
        variances = self._covariance.diagonal() - np.einsum("ij,ij->i", gain, across)
        return self.weights - gain @ self.weights[dropped], np.sqrt(np.abs(variances))

    def with_prior(self, means: Floats, deviations: Floats) -> "SoftmaxRegression":
        """Return the fit of the same evidence under another prior."""
        other = SoftmaxRegression(means, deviations)
        other.precision, other.information = self.precision, self.information
        other._solve()
        return other

    def forget(self, inputs: list[int]) -> None:
        """Drop the evidence on some weights, by integrating them out."""
        own = np.ix_(inputs, inputs)
        gain = self.precision[:, inputs] @ np.linalg.inv(
            self.precision[own] + self._prior_precision[own]
        )
        self.information = self.information - gain @ self.information[inputs]
        self.precision = self.precision - gain @ self.precision[inputs]
        self.information[inputs] = self.precision[inputs] = self.precision[:, inputs] = 0
        self._solve()

    def restored(self) -> None:
        self._solve()

    def _solve(self) -> None:
        self._covariance = np.linalg.inv(self.precision + self._prior_precision)
        pull = self.information + self._prior_precision @ self._prior_means
        self.weights = self._covariance @ pull
