"""Feedback as it waits for the next step, and as flat arrays for that step."""

import bisect
from collections.abc import Hashable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streamdml.base.model.weights import bounded_weights
from streamdml.base.validation.values import Floats
from streamdml.search.vectors import Vector, VectorTable, stacked

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Example(NamedTuple):
    """An impression, a list to rank, or a rating as a list of one."""

    query: Vector | None
    results: Any  # vectors, with None for each that is not known
    clicked: tuple[int, ...]
    weight: float
    is_rating: bool = False
    click_weights: tuple[float, ...] = ()  # of each of `clicked`, unless all are 1
    ids: Sequence[Hashable | None] = ()  # of the results that were named
    query_key: int | None = None  # a digest, as is `user`
    user: int | None = None
    time: float | None = None
    scores: Floats | None = None
    parts: Floats | None = None  # what a `HybridRanker` knew of each result when it was shown
    teams: tuple[int, ...] = ()  # if it was interleaved: 1 for learned, -1 for own, 0 for both
    positions: tuple[int, ...] = ()  # of the results so far, if they come one at a time

    @property
    def clicks(self) -> dict[int, float]:
        """Each click's weight, by its position."""
        return dict(zip(self.clicked, self.click_weights or repeat(1.0), strict=False))

    def with_clicks(self, clicks: Mapping[int, float]) -> "Example":
        positions = tuple(sorted(clicks))
        weights = tuple(clicks[position] for position in positions)
        return self._replace(clicked=positions, click_weights=weights if set(weights) - {1} else ())

    def with_result(self, other: "Example") -> "Example":
        """Return a list that is still coming, with the one result of `other` in its place."""
        if other.positions[0] in self.positions or other.ids[0] in self.ids:
            return self
        at = bisect.bisect(self.positions, other.positions[0])
        results, ids, positions = (
            [*getattr(self, name)[:at], *getattr(other, name), *getattr(self, name)[at:]]
            for name in ("results", "ids", "positions")
        )
        scores = None
        if self.scores is not None and other.scores is not None:
            scores = np.insert(self.scores, at, other.scores)
        longer = self._replace(results=results, ids=ids, positions=tuple(positions), scores=scores)
        return longer.with_clicks({p + (p >= at): w for p, w in self.clicks.items()})

    def without_vectors(self) -> "Example":
        """Return it as if no vector were known. Results that had no id leave nothing to learn."""
        blank = [None] * len(self.results)
        if self.is_rating or not self.ids or None in self.ids:
            return Example(None, blank, (), 0.0)
        return self._replace(query=None, results=blank)

    def to_json(self, table: VectorTable) -> list[Any]:
        vectors = table.put([self.query, *self.results])
        arrays, last = map(table.put_array, self[-4:-2]), self[-2:] if any(self[-2:]) else ()
        return [vectors, *self[2:-4], *arrays, *last]

    @classmethod
    def from_json(cls, saved: list[Any], table: VectorTable) -> "Example":
        vectors, clicked, weight, is_rating, weights, ids, key, user, time, *rest = saved
        query, *results = table.get(vectors)
        clicked = tuple(range(len(results))[position] for position in clicked)
        fields = clicked, weight, is_rating, tuple(weights), ids, key, user, time
        last: list[Any] = [*map(table.get_array, rest[:2]), *map(tuple, rest[2:])]
        return cls(query, results, *fields, *last)


class Batch(NamedTuple):
    """The results of n examples, end to end, and some random items as negatives."""

    queries: Vector  # (n, d)
    weights: Floats  # (n,)
    are_ratings: Mask  # (n,)
    buckets: Indices  # (n,): the same for near-duplicate queries
    starts: Indices  # (n,): of each example's results
    results: Vector  # (N, d)
    owners: Indices  # (N,): each result's example
    positions: Indices  # (N,)
    clicks: Mask  # (N,)
    click_weights: Floats  # (N,): 0 where there is no click
    negatives: Vector  # (m, d)
    places: Indices  # (n,): of each example, among those that were split

    def summed(self, values: NDArray[Any]) -> Floats:
        """Add up a value of each result, by example."""
        sums: Floats = np.add.reduceat(values, self.starts, dtype=np.float64)
        return sums


class Mapped(NamedTuple):
    """A batch under some L."""

    queries: Vector
    differences: Vector  # of each result from its query
    negatives: Vector
    squares: Floats  # (N,), over their mean
    negative_squares: Floats  # (n, m), in the same unit
    mean_square: float  # that unit


def teaches_distance(example: Example) -> bool:
    """Tell whether an example has a query, and a vector for something that was judged."""
    judged = [0] if example.is_rating else example.clicked
    return example.query is not None and any(example.results[p] is not None for p in judged)


def in_folds(
    examples: Sequence[Example],
    buckets: Indices,
    discounts: Floats,
    negatives: Sequence[Vector],
    cosine: bool,
) -> dict[int, Batch]:
    """Split examples into two folds by their buckets, centred and scaled for single precision."""
    queries = stacked([cast(Vector, example.query) for example in examples], cosine)
    center = np.median(queries, axis=0)
    others = stacked(negatives, cosine) - center
    unit = float(np.median(np.abs(others).max(axis=1))) or 1.0

    def singles(offsets: Floats) -> Vector:
        offsets /= unit
        return np.clip(offsets, -1e4, 1e4, out=offsets).astype(np.float32)

    weights = discounts * bounded_weights(np.array([example.weight for example in examples]))
    heaviest = bounded_weights(
        np.array([w for one in examples for w in one.clicks.values()] or [1])
    )
    batches, random_items = {}, singles(others)
    for fold in np.unique(buckets % 2).tolist():
        places = np.flatnonzero(buckets % 2 == fold)
        own = [examples[place] for place in places.tolist()]
        known = [
            (owner, position, clicks.get(position, 0.0), result)
            for owner, (example, clicks) in enumerate((one, one.clicks) for one in own)
            for position, result in enumerate(example.results)
            if result is not None
        ]
        *columns, vectors = zip(*known, strict=True)
        owners, positions, click_weights = map(np.array, columns)
        results = stacked(vectors, cosine)
        results -= center
        batches[fold] = Batch(
            singles(queries[places] - center),
            weights[places],
            np.array([example.is_rating for example in own]),
            buckets[places],
            np.searchsorted(owners, np.arange(len(own))),
            singles(results),
            owners,
            positions,
            click_weights > 0,
            np.minimum(click_weights, heaviest.max()),
            random_items,
            places,
        )
    return batches


def mapped(batch: Batch, L: Vector | None) -> Mapped:
    """Return a batch under L, where None is the identity."""
    parts = batch.queries, batch.results - batch.queries[batch.owners], batch.negatives
    queries, differences, negatives = parts if L is None else (part @ L.T for part in parts)
    squares = _squares(differences)
    far = _squares(queries)[:, None] + _squares(negatives) - 2.0 * (queries @ negatives.T)
    # An outlier must not set the unit.
    unit = np.minimum(squares, 20 * np.median(squares) or np.inf).mean() or 1.0
    far = np.maximum(far, 0) / unit
    return Mapped(queries, differences, negatives, squares / unit, far, float(unit))


def _squares(rows: Vector) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows).astype(np.float64)
    return squares
