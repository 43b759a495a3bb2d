"""A list of results, and what the terms of a score need to know of it."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.search.cache import Gathered
from streamdml.search.clusters import fingerprint
from streamdml.search.distances import Distances
from streamdml.search.examples import Example
from streamdml.search.metric import LearnedMetric
from streamdml.search.vectors import stacked, vector_key

PADDING = -1  # FAISS fills a short list with this id.
_TOLERANCE = 1e-3


class Results:
    """A list to rank or to learn from, of which each fact is computed only when it is wanted.

    Known items that are to be ranked come as `cached`, in place of the example's vectors.
    """

    def __init__(
        self, example: Example, metric: LearnedMetric, cached: Gathered | None = None
    ) -> None:
        self.example, self.metric, self._cached = example, metric, cached
        self.size = len(example.ids or example.results)

    @functools.cached_property
    def query_key(self) -> int | None:
        if self.example.query_key is not None or self.example.query is None:
            return self.example.query_key
        return 1 + fingerprint(stacked([self.example.query], self.metric.cosine)[0])

    @functools.cached_property
    def item_keys(self) -> Sequence[Hashable]:
        """Each result's id, or for one that came as a vector, a digest of that."""
        ids, vectors = self.example.ids, self.example.results
        if ids and None not in ids:
            return ids
        named = zip(ids or [None] * len(vectors), vectors, strict=True)
        return [vector_key(vector) if id is None else id for id, vector in named]

    @property
    def padding(self) -> list[int]:
        ids, vectors = self.example.ids, self.example.results
        if self._cached is not None or PADDING not in ids:
            return []
        return [place for place, id in enumerate(ids) if id == PADDING and vectors[place] is None]

    @property
    def own_scores(self) -> Floats:
        """The user's scores. With none, their order is the score, which falls as clicks do."""
        scores = self.example.scores
        return -np.log1p(np.arange(self.size)) if scores is None else scores

    @functools.cached_property
    def offsets(self) -> Floats:
        """Each vector less their mean, and zeros for one that is not known."""
        vectors, items = self.example.results, self._cached
        if items is not None:
            singles = items.rows - items.rows.sum(axis=0) / len(items.rows)
            if 1e-15 < items.longest < 1e15 and singles[0] @ singles[0] > 1e-6 * items.longest**2:
                return cast(Floats, singles)
            vectors = items.vectors()
        known = [place for place, vector in enumerate(vectors) if vector is not None]
        offsets = np.zeros((len(vectors), self.metric.features.width))
        if known:
            rows = stacked([vectors[place] for place in known], self.metric.cosine)
            offsets[known] = rows - rows.mean(axis=0)
        return offsets

    @property
    def spread(self) -> float:
        return math.sqrt(np.vdot(self.offsets, self.offsets) / len(self.offsets))

    @functools.cached_property
    def index_squares(self) -> Floats:
        return self.filled_squares(self.metric.index)

    def squares(self, distances: Distances, tolerance: float = 0.0) -> Floats:
        """Return each result's squared distance from the query, or NaN where that is not known."""
        query, vectors = self.example.query, self.example.results
        if query is not None and self._cached is not None:
            return distances.of_items(query, self._cached, tolerance)
        if query is not None and isinstance(vectors, np.ndarray) and len(vectors):
            return distances.exact(query, vectors)
        squares = np.full(self.size, np.nan)
        known = [place for place, vector in enumerate(vectors) if vector is not None]
        if query is not None and known:
            squares[known] = distances.exact(query, [vectors[place] for place in known])
        return squares

    def filled_squares(self, distances: Distances) -> Floats:
        """Return squared distances. A result with no vector is like its neighbours by score."""
        squares, scores = self.squares(distances, _TOLERANCE), self.example.scores
        is_known = squares == squares
        if not is_known.all():
            ranks = np.arange(len(squares)) if scores is None else scores.argsort().argsort()
            known = np.flatnonzero(is_known)[ranks[is_known].argsort()]
            squares[:] = np.interp(ranks, ranks[known], squares[known]) if len(known) else 0
        return squares
