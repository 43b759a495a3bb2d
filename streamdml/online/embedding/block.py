"""ITML's steps for pairs, accumulated so that a large L takes a block in two matrix products."""

import numpy as np
from scipy.linalg.blas import dgemm

from streamdml.base import blas
from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled import itml
from streamdml.compiled.itml import PAIR_BLOCK
from streamdml.compiled.layout import EmbeddingArrays, Floats, Scalar, aligned_zeros

_FEWEST_CELLS = 64 * 64  # A smaller L stays in the cache, where single steps are as quick.


def is_large(arrays: EmbeddingArrays) -> bool:
    """Tell whether L is large enough for blocks, and has had no labelled row to end one."""
    return arrays.components.size >= _FEWEST_CELLS and not arrays.scalars[Scalar.ROWS]


def suits(arrays: EmbeddingArrays) -> bool:
    """Tell whether pairs should be learned in blocks. The answer changes only between blocks."""
    return is_large(arrays) and arrays.scalars[Scalar.REFRESH_AT] > 2 * PAIR_BLOCK


class PairBlock(Saved):
    """A block of ITML's low-rank updates that have not yet been applied to L.

    The learner's map is `(I + Σ left rightᵀ) L`, over the `terms` here. A block ends at a count of
    updates. Reading or saving the map does not end it, and so neither that nor the batching of
    pairs affects the result.
    """

    saved = {"terms": Array(2, None, "rank", optional=True)}

    def __init__(self) -> None:
        self.terms: Floats | None = None
        self._room: tuple[Floats, Floats, Floats] | None = None  # for differences, images and terms

    def learn(
        self,
        arrays: EmbeddingArrays,
        pairs: Floats,
        labels: Floats,
        are_distances: bool,
        weights: Floats,
        rate: float,
    ) -> tuple[int, bool]:
        """Learn up to the block's end or a refresh. Return how many, and if a refresh is due."""
        (rank, width), count = arrays.components.shape, self.count
        if self._room is None or self._room[0].shape[1] != width:
            shapes = (PAIR_BLOCK, width), (PAIR_BLOCK, rank), (2, PAIR_BLOCK, rank)
            differences, images, terms = (aligned_zeros(shape, np.float64) for shape in shapes)
            terms[:, :count], self._room = self.terms, (differences, images, terms)
        learned, due, count = itml.accumulate_pairs(
            arrays, pairs, labels, are_distances, weights, rate, *self._room, count
        )
        self.terms = self._room[2][:, :count] if count else None
        if arrays.scalars[Scalar.CLOCK] % PAIR_BLOCK == 0:
            self.settle(arrays.components)
        return learned, due

    @property
    def count(self) -> int:
        return 0 if self.terms is None else self.terms.shape[1]

    def settle(self, components: Floats) -> None:
        """Apply the updates to `components`, in place."""
        self._apply(components)
        self.terms = None

    def applied(self, components: Floats) -> Floats:
        """Return what `settle` would make of `components`."""
        if self.terms is not None:
            self._apply(components := components.copy())
        return components

    def carried(self, mapped: Floats) -> Floats:
        """Apply the updates to what L has mapped: a vector, or columns."""
        return mapped if self.terms is None else mapped + self.terms[0].T @ (self.terms[1] @ mapped)

    def _apply(self, components: Floats) -> None:
        if self.terms is not None:
            # NumPy cannot add a product in place. Transposed, the arrays are in BLAS's order.
            left, right = self.terms
            with blas.one_thread(components.size):
                along = dgemm(1.0, components.T, right.T)
                dgemm(1.0, along, left.T, 1.0, components.T, trans_b=True, overwrite_c=True)
