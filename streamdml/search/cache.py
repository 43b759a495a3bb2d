"""The items that were reranked lately, in one table, which is far quicker to read."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.search.vectors import Vector, stacked

_MOST_NUMBERS, _MOST_ROWS = 1 << 25, 200_000


class ItemCache:
    """Vectors in single precision, by slot. A slot is never used again: a full cache is dropped."""

    def __init__(self, width: int, cosine: bool) -> None:
        self.capacity, self._cosine = min(_MOST_NUMBERS // width, _MOST_ROWS), cosine
        # The system gives these memory only as they are filled.
        self.rows = np.empty((self.capacity, width), np.float32)
        self.lengths = np.empty(self.capacity)
        self.vectors: list[Vector] = []  # as they were given
        self.slots: dict[Hashable, int] = {}

    def has_room(self, count: int) -> bool:
        return len(self.vectors) + count <= self.capacity

    def add(self, vectors: Mapping[Hashable, Vector]) -> None:
        rows, start = stacked(list(vectors.values()), self._cosine), len(self.vectors)
        own = slice(start, start + len(rows))
        self.rows[own], self.lengths[own] = rows.clip(-1e30, 1e30), np.linalg.norm(rows, axis=1)
        self.vectors += vectors.values()
        self.slots.update(zip(vectors, range(own.start, own.stop), strict=True))

    def gathered(self, ids: Sequence[Hashable]) -> "Gathered":
        """Raise `KeyError` unless all are here."""
        slots = np.fromiter(map(self.slots.__getitem__, ids), np.intp, len(ids))
        longest = 1.0 if self._cosine else self.lengths.take(slots).max()
        return Gathered(self, slots, self.rows.take(slots, axis=0), float(longest))


class Gathered(NamedTuple):
    """Some rows of a cache."""

    cache: ItemCache
    slots: NDArray[np.intp]
    rows: NDArray[np.float32]
    longest: float

    def vectors(self, places: NDArray[np.intp] | slice = np.s_[:]) -> list[Vector]:
        return [self.cache.vectors[slot] for slot in self.slots[places].tolist()]
