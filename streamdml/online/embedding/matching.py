"""From a pair's similarities to the probability that it matches."""

from collections import deque

import numpy as np
from scipy.special import expit

from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled.layout import Floats
from streamdml.online.embedding.calibration import FEWEST_JUDGED

KEPT_PAIRS = 2000
_SIMILARITIES = 3
_RIDGE = 0.02


class PairSample(Saved):
    """The latest pairs' similarities, as they were before each was learned, with its label."""

    saved = {"pairs": Array(None, None)}

    def __init__(self, width: int = _SIMILARITIES) -> None:
        self.width = width
        self._pairs: deque[tuple[float, ...]] = deque(maxlen=KEPT_PAIRS)
        self._fitted: dict[bool, Floats] = {}

    def add(self, *pair: float) -> None:
        """Keep a pair's similarities, and last whether it is similar."""
        self._pairs.append(pair)
        self._fitted.clear()

    def has_both_kinds(self, least: int = FEWEST_JUDGED) -> bool:
        similar = sum(pair[-1] for pair in self._pairs)
        return min(similar, len(self._pairs) - similar) >= least

    def log_odds(self, similarities: Floats, centers_on_f1: bool) -> Floats:
        """Return the log-odds of a match for each row, were half of all pairs matches."""
        if centers_on_f1 not in self._fitted:
            self._fitted[centers_on_f1] = _coefficients(np.array(self._pairs), centers_on_f1)
        coefficients = self._fitted[centers_on_f1]
        odds: Floats = similarities @ coefficients[:-1] + coefficients[-1]
        return odds

    @property
    def pairs(self) -> Floats:
        return np.array(self._pairs, np.float64).reshape(-1, self.width + 1)

    @pairs.setter
    def pairs(self, table: Floats) -> None:
        if table.shape[1] != self.width + 1:
            raise ValueError("the pairs do not have the right similarities")
        self._pairs.extend(map(tuple, table.tolist()))


def _coefficients(pairs: Floats, centers_on_f1: bool) -> Floats:
    """Fit a logistic regression, and take the sample's own share of matches out of it.

    With `centers_on_f1` it is fitted again, with one slope, so that a half falls where F1 is best.
    That is at half of the best F1: Lipton, Elkan and Narayanaswamy (2014), "Optimal thresholding of
    classifiers to maximize F1 measure".
    """
    X, y = np.c_[pairs[:, :-1], np.ones(len(pairs))], pairs[:, -1]
    coefficients = _logistic(X, y)
    if centers_on_f1:
        order = np.argsort(-X @ coefficients, kind="stable")
        best = (2 * np.cumsum(y[order]) / (np.arange(1, len(y) + 1) + y.sum())).max()
        coefficients[-1] -= np.log(best / (2 - best))
        coefficients *= max(_logistic(X @ coefficients[:, None], y)[0], 1)
    coefficients[-1] -= np.log(y.mean() / (1 - y.mean()))
    return coefficients


def _logistic(X: Floats, y: Floats) -> Floats:
    """Minimise the log loss with a small ridge, by damped Newton steps."""
    coefficients = np.zeros(X.shape[1])
    for _ in range(50):
        chances = expit(X @ coefficients)
        gradient = X.T @ (chances - y) + _RIDGE * coefficients
        curvature = (X.T * chances * (1 - chances)) @ X + _RIDGE * np.eye(X.shape[1])
        step = np.linalg.solve(curvature, gradient)
        coefficients -= step / max(np.abs(X @ step).max() / 4, 1)
        if np.abs(step).max() < 1e-9:
            break
    return coefficients
