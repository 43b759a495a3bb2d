"""RCA's map under the current ridge, from the map under the ridge of the last refresh."""

import math

import numpy as np

from streamdml.validation.values import Floats

_LARGEST_SMALL_CHANGE = 0.3
_LEAST_RATIO = 1e-4
_PRECISION = 1e-12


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
        far = np.abs(changes) > _LARGEST_SMALL_CHANGE
        if far.any():
            basis, inner = np.linalg.qr(scaled[:, far])
            values, vectors = np.linalg.eigh(inner * changes[far] @ inner.T)
            basis = basis @ vectors
            stretches = np.maximum(1 + values, 1e-12) ** -0.5 - 1
            components = components + basis * stretches @ (basis.T @ components)
            changes[far], scaled = 0, components * old
        self._components, self._left, self._right = components, scaled * changes, scaled.T
        largest = max(float(np.abs(changes).max()), _PRECISION)
        self._terms = math.ceil(math.log(_PRECISION) / math.log(largest))

    def __call__(self, columns: Floats) -> Floats:
        total = term = self._components @ columns
        for power in range(1, self._terms):
            term = self._left @ (self._right @ term)
            term *= 0.5 / power - 1
            total += term
        return total
