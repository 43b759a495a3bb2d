"""ITML's steps for pairs, gathered so that a wide L takes a block in two matrix products."""

import numpy as np
from scipy.linalg.blas import dgemm

from streamdml.base.storage import State, matching
from streamdml.compiled import itml
from streamdml.compiled.itml import PAIR_BLOCK
from streamdml.compiled.layout import Arrays, Floats, Scalar, aligned_zeros

_FEWEST_CELLS = 64 * 64  # A smaller L stays in the cache, where single steps are as quick.


def is_wide(arrays: Arrays) -> bool:
    """Tell whether L is large enough for blocks, and there is no window.

    A window rules blocks out, as it would have to be updated at each step.
    """
    return arrays.components.size >= _FEWEST_CELLS and not len(arrays.raw)


def suits(arrays: Arrays) -> bool:
    """Tell whether pairs should be learned in blocks. The answer changes only between blocks."""
    return is_wide(arrays) and arrays.scalars[Scalar.REFRESH_AT] > 2 * PAIR_BLOCK


class PairBlock:
    """A block of ITML's low-rank updates that have not yet been applied to L.

    The learner's map is `(I + Σ left rightᵀ) L`, over the terms that wait here. A block ends at a
    count of updates. Reading or saving the map does not end it, and so neither that nor the
    batching of pairs affects the result.
    """

    def __init__(self, rank: int, width: int) -> None:
        self._count = 0
        self._terms = aligned_zeros((2, PAIR_BLOCK, rank), np.float64)
        self._differences = aligned_zeros((PAIR_BLOCK, width), np.float64)
        self._images = aligned_zeros((PAIR_BLOCK, rank), np.float64)

    def learn(
        self,
        arrays: Arrays,
        pairs: Floats,
        verdicts: Floats,
        are_distances: bool,
        weights: Floats,
        rate: float,
    ) -> tuple[int, bool]:
        """Learn up to the block's end or a refresh. Return how many, and if a refresh is due."""
        space = self._differences, self._images, self._terms
        learned, due, self._count = itml.gather_pairs(
            arrays, pairs, verdicts, are_distances, weights, rate, *space, self._count
        )
        if arrays.scalars[Scalar.CLOCK] % PAIR_BLOCK == 0:
            self.settle(arrays.components)
        return learned, due

    def settle(self, components: Floats) -> None:
        """Apply the waiting steps to `components`, in place."""
        self._apply(components)
        self._count = 0

    def applied(self, components: Floats) -> Floats:
        """Return what `settle` would make of `components`."""
        moved = components.copy()
        self._apply(moved)
        return moved

    def carried(self, mapped: Floats) -> Floats:
        """Apply the waiting steps to what L has mapped: a vector, or columns."""
        left, right = self._terms[:, : self._count]
        carried: Floats = mapped + left.T @ (right @ mapped)
        return carried

    def add_to(self, state: State) -> None:
        if self._count:
            state.arrays["steps"] = self._terms[:, : self._count].copy()

    def restore(self, state: State, arrays: Arrays) -> None:
        count = state.arrays["steps"].shape[1]
        if not (suits(arrays) and count <= arrays.scalars[Scalar.CLOCK] % PAIR_BLOCK):
            raise ValueError("more steps are waiting than the block can have had")
        self._terms[:, :count] = matching(state.arrays, "steps", self._terms[:, :count])
        self._count = count

    def _apply(self, components: Floats) -> None:
        if self._count:
            # NumPy cannot add a product in place. Transposed, the arrays are in BLAS's order.
            left, right = self._terms[:, : self._count]
            along = dgemm(1.0, components.T, right.T)
            dgemm(1.0, along, left.T, 1.0, components.T, trans_b=True, overwrite_c=True)
