"""Distances from a query to candidates, at the cost of one product with each."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.search.cache import Gathered, ItemCache
from streamdml.search.vectors import Vector, stacked

_ROUNDING = 16  # A bound on the expanded form's error, in units of its precision.


class Distances:
    """Squared distances under one map L, where None is the identity.

    `‖L(x - q)‖² = xᵀMx - 2xᵀ(Mq) + qᵀMq`. The first term is kept for each known item, so no
    candidate has to be mapped again.
    """

    def __init__(self, L: Floats | None, cosine: bool) -> None:
        self.L, self._cosine = L, cosine
        self._cache: ItemCache | None = None
        self._terms = np.empty(0)  # xᵀMx, by slot of that cache
        self._size = 1.0 if L is None else float(np.linalg.norm(L, axis=1).max()) or 1.0

    @functools.cached_property
    def _factors(self) -> list[Vector]:
        """Those of M. Many a map is replaced before it has ranked anything."""
        if self.L is None:
            return []
        unit = self.L / self._size
        factors = [unit.T @ unit] if 2 * len(unit) > unit.shape[1] else [unit, unit.T]
        return [np.ascontiguousarray(each, np.float32) for each in factors]

    def exact(self, query: Vector, vectors: Sequence[Vector] | Vector) -> Floats:
        differences = stacked(vectors, self._cosine) - stacked([query], self._cosine)
        return _squares(differences if self.L is None else differences @ self.L.T)

    def of_items(self, query: Vector, items: Gathered, tolerance: float = 0.0) -> Floats:
        """Return distances that are in the exact order, or that err by a share of their range."""
        query = query.astype(np.float64, copy=False)
        length = math.sqrt(query.dot(query))
        if not (1e-15 < length < 1e12 and items.longest < 1e12):  # Single precision would not do.
            return self.exact(query, items.vectors())
        pulled = single = (query / length if self._cosine else query).astype(np.float32)
        for factor in self._factors:
            pulled = factor.dot(pulled)
        squares = self._own_terms(items)
        squares -= items.rows.dot(pulled + pulled)
        squares += float(single.dot(pulled))
        squares *= self._size**2
        length = 1.0 if self._cosine else length
        pull = max(math.sqrt(pulled.dot(pulled)), length)
        error = _ROUNDING * 2.0**-24 * self._size**2 * pull * (length + items.longest)
        ranked = squares.take(order := squares.argsort())
        is_close = ranked[1:] - ranked[:-1] <= error
        if np.count_nonzero(is_close) and error > tolerance * (ranked[-1] - ranked[0]):
            again = np.union1d(order[1:][is_close], order[:-1][is_close])
            squares[again] = self.exact(query, items.vectors(again))
        return squares

    def _own_terms(self, items: Gathered) -> Floats:
        if items.cache is not self._cache:
            self._terms, self._cache = np.full(items.cache.capacity, -1.0), items.cache
        terms = self._terms.take(items.slots)
        if terms[terms.argmin()] < 0:
            new = np.flatnonzero(terms < 0)
            rows = stacked(items.vectors(new), self._cosine)
            terms[new] = _squares(rows if self.L is None else rows @ self.L.T / self._size)
            self._terms[items.slots] = terms
        return terms


def _squares(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows)
    return squares
