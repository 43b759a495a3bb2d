"""Feedback as it waits for the next step, and as flat arrays for that step."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.online.weights import bounded_weights
from streamdml.search.vectors import Vector, VectorTable, stacked
from streamdml.validation.values import Floats

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

BUCKETS = 4096


class Example(NamedTuple):
    """An impression, or a rating as a list of one."""

    query: Vector
    results: Sequence[Vector]
    clicked: tuple[int, ...]
    weight: float
    is_rating: bool = False

    def to_json(self, table: VectorTable) -> list[Any]:
        return [table.put([self.query, *self.results]), self.clicked, self.weight, self.is_rating]

    @classmethod
    def from_json(cls, saved: list[Any], table: VectorTable) -> "Example":
        query, *results = table.get(saved[0])
        return cls(query, results, tuple(range(len(results))[p] for p in saved[1]), *saved[2:])


class Batch(NamedTuple):
    """The results of n examples, end to end, and some random items as negatives."""

    queries: Vector  # (n, d)
    weights: Floats  # (n,)
    are_ratings: Mask  # (n,)
    buckets: Indices  # (n,): the same for the same query
    starts: Indices  # (n,): of each example's results
    results: Vector  # (N, d)
    owners: Indices  # (N,): each result's example
    positions: Indices  # (N,)
    clicks: Mask  # (N,)
    negatives: Vector  # (m, d)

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


def in_folds(
    examples: Sequence[Example], negatives: Sequence[Vector], cosine: bool
) -> dict[int, Batch]:
    """Split examples into two folds by query, centred and scaled for single precision."""
    queries = stacked([example.query for example in examples], cosine)
    center, buckets = np.median(queries, axis=0), np.array(list(map(_bucket, queries)))
    others = stacked(negatives, cosine) - center
    unit = np.median(np.abs(others).max(axis=1)) or 1.0

    def singles(offsets: Floats) -> Vector:
        offsets /= unit
        return np.clip(offsets, -1e4, 1e4, out=offsets).astype(np.float32)

    weights = bounded_weights(np.array([example.weight for example in examples]))
    batches, random_items = {}, singles(others)
    for fold in np.unique(buckets % 2).tolist():
        places = np.flatnonzero(buckets % 2 == fold)
        own = [examples[place] for place in places.tolist()]
        sizes = np.array([len(example.results) for example in own])
        starts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(own)), sizes)
        clicks = np.zeros(len(owners), bool)
        clicks[[at + p for at, one in zip(starts, own, strict=True) for p in one.clicked]] = True
        results = stacked([result for example in own for result in example.results], cosine)
        results -= center
        batches[fold] = Batch(
            singles(queries[places] - center),
            weights[places],
            np.array([example.is_rating for example in own]),
            buckets[places],
            starts,
            singles(results),
            owners,
            np.arange(len(owners)) - starts[owners],
            clicks,
            random_items,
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
    return Mapped(queries, differences, negatives, squares / unit, np.maximum(far, 0) / unit)


def _squares(rows: Vector) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows).astype(np.float64)
    return squares


def _bucket(query: Floats) -> int:
    """Hash the leading digits of the largest values, which a text keeps when embedded again."""
    largest = np.argsort(-np.abs(query), kind="stable")[:8]
    fractions, exponents = np.frexp(query[largest])
    coarse = np.concatenate([largest, exponents, np.rint(64 * fractions)]).astype("<i4")
    return int.from_bytes(hashlib.blake2b(coarse.tobytes(), digest_size=4).digest()) % BUCKETS
