"""Near-duplicate queries, found by leader clustering (Hartigan 1975) with a ratio test."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import typed
from streamdml.base.storage.saved import Array, Codec, Saved
from streamdml.base.validation.values import Floats

Integers = NDArray[np.int64]

BUCKETS = 4096
_MOST_LEADERS, _MOST_REMEMBERED, _MOST_SHARED = 2048, 20_000, 256
WIDEST_SKETCH = 128
# A query joins its nearest leader if that is far nearer, squared, than the eighth.
_RIVAL, _RATIO, _CHANCE = 8, 0.6, 0.02
_DIMENSION_SAMPLE = 256
_COUNT_KEPT = 0.9999  # for each query
_USUAL_COUNT = 8.0
_IN_ORDER = Codec(
    lambda d: list(d.items()), lambda pairs: dict(typed(pairs, list[tuple[int, int]]))
)


def fingerprint(query: Floats) -> int:
    """Hash the leading digits of the largest values, which a text keeps when embedded again."""
    sizes = np.abs(query)
    largest = np.flatnonzero(sizes >= np.sort(sizes)[-8:][0])
    largest = largest[(-sizes[largest]).argsort(kind="stable")[:8]]
    fractions, exponents = np.frexp(query[largest])
    coarse = np.concatenate([largest, exponents, np.rint(64 * fractions)]).astype("<i4")
    return int.from_bytes(hashlib.blake2b(coarse.tobytes(), digest_size=4).digest())


class QueryClusters(Saved):
    """The buckets of recent queries. All spellings of a query share one, and so share a fold.

    A query that is like no earlier one becomes a leader, and its fingerprint picks its bucket.
    """

    saved = {
        "leaders": Array("leaders", None),
        "leader_buckets": Array("leaders", dtype=np.int64),
        "bucket_counts": Array(BUCKETS),
        "_remembered": _IN_ORDER,
    }

    def __init__(self, width: int) -> None:
        self.leaders = np.empty((0, min(width, WIDEST_SKETCH)))  # the last to be used come last
        self.leader_buckets = np.empty(0, np.int64)
        self.bucket_counts = np.zeros(BUCKETS)
        self._remembered: dict[int, int] = {}  # buckets by fingerprint, so that none ever changes

    def __copy__(self) -> Self:
        other = type(self)(0)
        vars(other).update(vars(self), _remembered=dict(self._remembered))
        return other

    def assign(self, queries: Floats, keys: Sequence[int | None]) -> Integers:
        """Return and count each query's bucket. A key settles it."""
        prints = [None if key else fingerprint(q) for q, key in zip(queries, keys, strict=True)]
        known = self._remembered
        new = {p: row for row, p in enumerate(prints) if p is not None and p not in known}
        if new:
            own = np.array(list(new)) % BUCKETS
            found = self._cluster(_sketched(queries[list(new.values())]), own)[0]
            known.update(zip(new, found.tolist(), strict=True))
        for each in prints:
            if each is not None:
                known[each] = known.pop(each)
        buckets = (
            np.array([k or known[p or 0] for k, p in zip(keys, prints, strict=True)]) % BUCKETS
        )
        if len(known) > _MOST_REMEMBERED:
            self._remembered = dict(list(known.items())[-_MOST_REMEMBERED * 3 // 4 :])
        order = np.argsort(np.isin(self.leader_buckets, buckets), kind="stable")[-_MOST_LEADERS:]
        self.leaders, self.leader_buckets = self.leaders[order], self.leader_buckets[order]
        kept = self.bucket_counts * _COUNT_KEPT ** len(buckets)
        self.bucket_counts = kept + np.bincount(buckets, minlength=BUCKETS)
        return cast(Integers, buckets)

    def discounts(self, buckets: Integers) -> Floats:
        """Return weights of at most 1, so that the most frequent queries do not drown the rest."""
        weights: Floats = np.minimum(_USUAL_COUNT / self.bucket_counts[buckets], 1) ** 0.5
        return weights

    def share(self, arrays: dict[str, NDArray[Any]]) -> None:
        """Add its most frequent leaders to a summary for the rest of the group."""
        most = np.argsort(-self.bucket_counts[self.leader_buckets], kind="stable")[:_MOST_SHARED]
        arrays.update(leaders=self.leaders[most], leader_buckets=self.leader_buckets[most])

    def adopt(self, leaders: Floats, buckets: Integers) -> None:
        """Take on another partition's leaders. Where two are alike, the lower bucket holds."""
        found, slots = self._cluster(leaders, buckets)
        is_lower = buckets < found
        self.leader_buckets[slots[is_lower]] = buckets[is_lower]
        dropped = set(found[is_lower].tolist())
        self._remembered = {p: at for p, at in self._remembered.items() if at not in dropped}

    def _cluster(self, points: Floats, buckets: Integers) -> tuple[Integers, Integers]:
        """Return each point's leader's bucket and place. A new leader gets its own of `buckets`."""
        everyone, count = np.vstack([self.leaders, points]), len(self.leaders)
        offsets = everyone - np.median(everyone[-len(points) - _RIVAL :], axis=0)
        lengths = np.einsum("ij,ij->i", offsets, offsets)
        squares = lengths[count:, None] + lengths - 2 * offsets[count:] @ offsets.T
        is_leader, nearest = np.arange(len(everyone)) < count, np.arange(count, len(everyone))
        for place, (row, ratio) in enumerate(zip(squares, _largest_ratios(squares), strict=True)):
            rivals = row[is_leader]
            rank = min(_RIVAL, len(rivals)) - 1
            if rank > 0 and rivals.min() <= ratio * np.partition(rivals, rank)[rank]:
                nearest[place] = np.flatnonzero(is_leader)[rivals.argmin()]
            else:
                is_leader[count + place] = True
        every_bucket = np.concatenate([self.leader_buckets, buckets])
        self.leaders, self.leader_buckets = everyone[is_leader], every_bucket[is_leader]
        return every_bucket[nearest], np.cumsum(is_leader)[nearest] - 1


def _largest_ratios(squares: Floats) -> Floats:
    """Return each row's bound for the ratio test of Lowe (2004), which must rarely pass by chance.

    In d dimensions, one squared distance is under r times another with a chance of `r^(d/2)`. The
    squares' spread gives d, as their mean over their deviation is `√(d/2)`.
    """
    low, median, high = np.quantile(squares[:, -_DIMENSION_SAMPLE:], [0.25, 0.5, 0.75], axis=1)
    spreads = (high - low) / 1.35 / np.maximum(median, 1e-300)
    ratios: Floats = np.minimum(_CHANCE ** np.square(spreads.clip(0, 3)), _RATIO)
    return ratios


def _sketched(queries: Floats) -> Floats:
    """Return a count sketch of wide queries, which keeps their distances roughly."""
    count, width = queries.shape
    if width <= WIDEST_SKETCH:
        return queries
    signed = queries * np.random.default_rng(0).choice([-1.0, 1.0], width)
    padded = np.pad(signed, [(0, 0), (0, -width % WIDEST_SKETCH)])
    sketches: Floats = padded.reshape(count, -1, WIDEST_SKETCH).sum(axis=1)
    return sketches
