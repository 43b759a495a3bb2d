"""Synthetic embeddings and simulated clicks for the examples in this folder.

The users care for only 6 directions of the 32 in an embedding. That is what a linear metric can
learn, so the gains are larger than real clicks would give.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Search = Callable[[Vectors], list[int]]

WIDTH, SHOWN = 32, 10


class Shop:
    """An item's id is its row in `vectors`."""

    def __init__(self, *, unit_length: bool = False) -> None:
        self._random, self._unit_length = np.random.default_rng(0), unit_length
        self._taste = np.linalg.qr(self._random.normal(size=(WIDTH, 6))).Q
        self.vectors = self._embeddings(2000)
        self._test_queries = self._embeddings(200)
        self._qualities = self.vectors @ self._taste

    def queries(self, count: int) -> Iterator[Vectors]:
        return iter(self._embeddings(count))

    def clicks(self, query: Vectors, shown: list[int]) -> list[int]:
        """Return the positions clicked. Users look less far down the list, and make mistakes."""
        seen = 1 / np.sqrt(1 + np.arange(len(shown)))
        chances = seen * np.where(self._are_relevant(query, shown), 0.9, 0.02)
        return np.flatnonzero(self._random.random(len(shown)) < chances).tolist()

    def report(self, label: str, search: Search) -> None:
        """Print the precision on queries that were never learned from."""
        hits = [self._are_relevant(query, search(query)) for query in self._test_queries]
        print(f"{label}: {np.sum(hits) / (SHOWN * len(hits)):.1%} of the top {SHOWN} are relevant")

    def _are_relevant(self, query: Vectors, ids: list[int]) -> NDArray[np.bool_]:
        """Each query has 50 relevant items."""
        gaps = np.square(self._qualities - query @ self._taste).sum(axis=1)
        return gaps[ids] <= np.partition(gaps, 49)[49]

    def _embeddings(self, count: int) -> Vectors:
        rows = self._random.normal(size=(count, WIDTH)).astype(np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True) if self._unit_length else rows
