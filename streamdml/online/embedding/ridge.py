"""RCA's map under the current ridge, from the map under the ridge of the last refresh."""

import math
from collections.abc import Callable

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.compiled.ridge import LARGEST_CHANGE, PRECISION

_LEAST_RATIO = 1e-4
_FEWEST_POINTS = 32


class UpdatedMap:
    """A map that is corrected for a change in the ridge.

    With `M⁻¹ ← M⁻¹ + diag(Δ)` the map is `(I + L diag(Δ) Lᵀ)^-½ L`. To solve anew for each point
    would be too slow. So only the few features whose ridge has moved far get an exact root, and the
    others a binomial series, which needs only products with L.
    """

    def __init__(self, components: Floats, old: Floats, new: Floats) -> None:
        """Prepare the map. `old` and `new` are the roots of the ridge before and after."""
        ratios = new / old
        # A feature that has only just begun to vary is lost in rounding, and waits for a refresh.
        ratios[(ratios < _LEAST_RATIO) | (ratios > 1 / _LEAST_RATIO)] = 1
        changes, scaled = np.square(ratios) - 1, components * old
        far = np.abs(changes) > LARGEST_CHANGE
        if far.any():
            basis, inner = np.linalg.qr(scaled[:, far])
            values, vectors = np.linalg.eigh(inner * changes[far] @ inner.T)
            basis = basis @ vectors
            stretches = np.maximum(1 + values, 1e-12) ** -0.5 - 1
            components = components + basis * stretches @ (basis.T @ components)
            changes[far], scaled = 0, components * old
        self._components, self._left, self._right = components, scaled * changes, scaled.T
        largest = max(float(np.abs(changes).max()), PRECISION)
        self._terms = math.ceil(math.log(PRECISION) / math.log(largest))

    def __call__(self, columns: Floats) -> Floats:
        total = term = self._components @ columns
        for power in range(1, self._terms):
            term = self._left @ (self._right @ term)
            term *= 0.5 / power - 1
            total += term
        return total


class CachedMap:
    """The corrected map as a matrix, once so many points were asked for that making it pays.

    The matrix and the series round differently, so the points before it keep their answers.
    """

    def __init__(self) -> None:
        self._of: tuple[float, Floats] | None = None  # a clock, and the ridge that was solved for
        self._calls = 0
        self.answers: dict[bytes, Floats] = {}
        self._components: Floats | None = None

    def get(self, clock: float, ridge: Floats, made: Callable[[], Floats]) -> Floats | None:
        if self._of is None or self._of[0] != clock or self._of[1] is not ridge:
            self._of, self._calls, self.answers, self._components = (clock, ridge), 0, {}, None
        self._calls += 1
        if self._components is None and self._calls > _FEWEST_POINTS + len(ridge) // 4:
            self._components = np.ascontiguousarray(made())
        return self._components
