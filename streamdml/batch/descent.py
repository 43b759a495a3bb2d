"""Minimisation within a budget of iterations and time."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from streamdml.base.validation.values import Floats
from streamdml.batch import threads
from streamdml.batch.scatter import inverse_root

# A loss returns its value, and its gradient with respect to the argument.
Loss = Callable[[Floats], tuple[float, Floats]]

_CONVERGENCE_WINDOW = 3  # iterations
_SMALL_PRODUCT = 10_000_000  # multiplications
# L-BFGS's first step has length 1, which this makes a fifth of the start's length.
_START_LENGTH = 5
_FIRST_STEPS, _ROUND_STEPS = 6, 20


class Descent:
    """L-BFGS, with one budget for all of its runs. `converged` refers to the last run."""

    def __init__(self, max_iter: int, max_seconds: float | None, tol: float) -> None:
        self.iterations, self.converged, self.tol = 0, False, tol
        self._max_iter = max_iter
        self._deadline = time.monotonic() + (math.inf if max_seconds is None else max_seconds)

    @property
    def is_spent(self) -> bool:
        return self.iterations >= self._max_iter or time.monotonic() >= self._deadline

    def run(
        self, loss: Loss, start: Floats, *, steps: float = math.inf, least: float | None = None
    ) -> Floats:
        """Return the best point seen in up to `steps` iterations, with no entry under `least`."""
        self.converged = False
        if self.is_spent:
            return start
        unit = float(np.linalg.norm(start)) / _START_LENGTH or 1.0
        best, lowest, history = start, math.inf, list[float]()

        def evaluate(flat: Floats) -> tuple[float, Floats]:
            nonlocal best, lowest
            point = flat.reshape(start.shape) * unit
            value, gradient = loss(point)
            if value < lowest:
                best, lowest = point, value
            return value, gradient.ravel() * unit

        def after_step(_: Any) -> None:
            self.iterations += 1
            history.append(lowest)
            if len(history) > _CONVERGENCE_WINDOW:
                gain = (history[-1 - _CONVERGENCE_WINDOW] - lowest) / _CONVERGENCE_WINDOW
                self.converged = gain <= self.tol * abs(lowest)
            if self.converged or self.is_spent or len(history) >= steps:
                raise StopIteration

        result = optimize.minimize(  # type: ignore[call-overload]
            evaluate,
            start.ravel() / unit,
            jac=True,
            method="L-BFGS-B",
            bounds=None if least is None else optimize.Bounds(least / unit, np.inf),
            callback=after_step,
            options={"ftol": 0, "gtol": 0, "maxiter": 1 << 30, "maxfun": 1 << 30},
        )
        # Unless it was stopped, no step along its direction was any lower.
        self.converged |= result.status != 99
        self.iterations += not history
        return best


def log_det_divergence(L: Floats) -> tuple[float, Floats]:
    """Return D_ld(LLᵀ, I) = tr LLᵀ - log det LLᵀ - k, and its gradient."""
    gram = L @ L.T
    gram[np.diag_indices(len(L))] += 1e-13 * np.trace(gram) + 1e-300
    value = np.trace(gram) - np.linalg.slogdet(gram)[1] - len(L)
    return value, 2 * (L - np.linalg.solve(gram, L))


class MapObjective:
    """The objective `loss(X Lᵀ) + strength · D_ld(LLᵀ, I)`, as a function of `L`.

    The LogDet divergence holds a square `L` near Euclidean distance, and a wide one near a
    projection.
    """

    def __init__(self, X: Floats, strength: float, scatter: Floats) -> None:
        """Build a preconditioner from `scatter`, which approximates the loss's curvature.

        It only speeds up the descent.
        """
        self.X, self._strength = X, strength
        ridge = 2 * strength + 1e-6 * np.trace(scatter) / len(scatter) or 1.0
        curvature = scatter + ridge * np.eye(len(scatter))
        self._precondition = inverse_root(curvature)
        self._undo = curvature @ self._precondition

    def __call__(self, loss: Loss, L: Floats) -> tuple[float, Floats]:
        X, Z = self.X, np.empty((len(self.X), len(L)))
        in_parts = partial(threads.in_parts, rows=len(X), is_brief=X.size * len(L) < _SMALL_PRODUCT)
        in_parts(lambda rows: np.matmul(X[rows], L.T, out=Z[rows]))
        value, by_rows = loss(Z)
        gradient = np.sum(in_parts(lambda rows: by_rows[rows].T @ X[rows]), axis=0)
        if self._strength:
            divergence, slope = log_det_divergence(L)
            value, gradient = value + self._strength * divergence, gradient + self._strength * slope
        return value, gradient

    def minimise(self, loss: Loss, L: Floats, descent: Descent, steps: float = math.inf) -> Floats:
        def preconditioned(A: Floats) -> tuple[float, Floats]:
            value, gradient = self(loss, A @ self._precondition)
            return value, gradient @ self._precondition

        return descent.run(preconditioned, L @ self._undo, steps=steps) @ self._precondition

    def minimise_in_rounds(
        self, loss_near: Callable[[Floats], Loss], L: Floats, descent: Descent
    ) -> Floats:
        """Minimise a loss over each row's neighbours, which `loss_near` finds among mapped rows.

        They go stale as the metric moves, so descents and searches alternate.
        """
        loss, steps = loss_near(self.X @ L.T), _FIRST_STEPS
        lowest = self(loss, L)[0]
        while not descent.is_spent:
            moved = self.minimise(loss, L, descent, steps)
            moved_loss = loss_near(self.X @ moved.T)
            value = self(moved_loss, moved)[0]
            gain, steps = lowest - value, 2 * steps
            if gain > 0:
                L, loss, lowest = moved, moved_loss, value
            descent.converged = (
                gain <= _ROUND_STEPS * descent.tol * abs(lowest) and not descent.is_spent
            )
            if descent.converged:
                break
        return L
