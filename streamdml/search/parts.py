"""The parts of a hybrid score, for one list of results."""

import functools
import math
from collections.abc import Hashable, Sequence
from enum import IntEnum
from typing import cast

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.search.clusters import fingerprint
from streamdml.search.distances import Distances
from streamdml.search.reading import Candidates
from streamdml.search.units import SMALLEST
from streamdml.search.vectors import Vector, stacked, vector_key

_ROCCHIO_PRIOR = 20.0  # expected clicks
_FARTHEST = 20.0
_TOLERANCE = 1e-3


class Part(IntEnum):
    """The terms of a hybrid score."""

    OWN = 0  # the user's own score
    INDEX_DISTANCE = 1
    LEARNED_DISTANCE = 2  # less the index's
    APPEAL = 3
    MEMORY = 4  # of this item for this query
    ROCCHIO = 5  # of items like it for this query
    TASTE = 6
    HISTORY = 7  # whether the user has lately clicked or skipped this item


class Results:
    """A list of results, from which each part is computed only when it is wanted."""

    def __init__(
        self, found: Candidates, scores: Floats | None, query_key: int | None, cosine: bool
    ) -> None:
        self._found, self._scores, self._given_key, self._cosine = found, scores, query_key, cosine

    @functools.cached_property
    def query_key(self) -> int | None:
        if self._given_key is not None or self._found.query is None:
            return self._given_key
        return 1 + fingerprint(stacked([self._found.query], self._cosine)[0])

    @functools.cached_property
    def item_keys(self) -> Sequence[Hashable]:
        """Each result's id, or for one that came as a vector, a digest of that."""
        ids, vectors = self._found.ids, self._found.vectors
        if ids and None not in ids:
            return ids
        named = zip(ids or [None] * len(vectors), vectors, strict=True)
        return [vector_key(vector) if id is None else id for id, vector in named]

    @functools.cached_property
    def offsets(self) -> Floats:
        """Each vector less their mean, and zeros for one that is not known."""
        vectors, items = self._found.vectors, self._found.items
        if items is not None:
            singles = items.rows - items.rows.sum(axis=0) / len(items.rows)
            if 1e-15 < items.longest < 1e15 and singles[0] @ singles[0] > 1e-6 * items.longest**2:
                return cast(Floats, singles)
            vectors = items.vectors()
        known = [place for place, vector in enumerate(vectors) if vector is not None]
        offsets = np.zeros((len(vectors), self._found.features.width))
        if known:
            rows = stacked([vectors[place] for place in known], self._cosine)
            offsets[known] = rows - rows.mean(axis=0)
        return offsets

    @property
    def spread(self) -> float:
        return math.sqrt(np.vdot(self.offsets, self.offsets) / len(self.offsets))

    def squares(self, distances: Distances) -> Floats:
        """Return squared distances. A result with no vector is like its neighbours by score."""
        squares, scores = self._found.squares(distances, _TOLERANCE), self._scores
        is_known = squares == squares
        if not is_known.all():
            ranks = np.arange(len(squares)) if scores is None else scores.argsort().argsort()
            known = np.flatnonzero(is_known)[ranks[is_known].argsort()]
            squares[:] = np.interp(ranks, ranks[known], squares[known]) if len(known) else 0
        return squares

    def rocchio(self, clicks: Floats, expected: Floats) -> Floats:
        """Return each result's product with `Σ (clicks - expected) x`, after Rocchio (1971).

        The sum leaves out the result itself, so its weight also holds for one that was never shown.
        """
        total = expected.sum()
        if not (clicks.any() and total > SMALLEST):
            return np.zeros(len(clicks))
        surplus = clicks - expected * (clicks.sum() / total)
        seen = np.flatnonzero(expected)
        center = expected[seen] @ self.offsets[seen] / total
        offsets = self.offsets[seen] - center
        pull, squares = surplus[seen] @ offsets, np.einsum("ij,ij->i", offsets, offsets)
        products = self.offsets @ pull.astype(self.offsets.dtype) - center @ pull
        products[seen] -= surplus[seen] * squares
        variance = max(float(expected[seen] @ squares / total), SMALLEST)
        scaled: Floats = products / (variance * (total + _ROCCHIO_PRIOR))
        return scaled.clip(-_FARTHEST, _FARTHEST)

    def taste(self, taste: Vector | None, unit: float) -> Floats | float:
        return 0.0 if taste is None else np.clip(self.offsets @ taste / unit, -_FARTHEST, _FARTHEST)
