"""Reading what a ranker is given: queries, results, clicks and scores."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np

from streamdml.base.features import Features, is_sequence
from streamdml.base.storage import id_digest
from streamdml.base.validation import evidence, frames
from streamdml.base.validation.size import require_size
from streamdml.base.validation.values import LARGEST_VALUE, Floats
from streamdml.errors import InputError, brief
from streamdml.search import vectors as held
from streamdml.search.cache import Gathered
from streamdml.search.distances import Distances
from streamdml.search.items import Items
from streamdml.search.join import checked_position
from streamdml.search.vectors import Vector

_PLAIN_IDS = frozenset({str, int})
_ROWS_AT_ONCE = 10_000


class Candidates(NamedTuple):
    """A query and its results, and the features that they have."""

    features: Features
    query: Vector | None
    vectors: Any  # A table, or a list with None for each id that is not known.
    ids: Sequence[Hashable | None] = ()  # None for a result that came as a vector
    items: Gathered | None = None  # In place of `vectors`, for reranking known items.

    @property
    def size(self) -> int:
        return len(self.ids or self.vectors)

    def to_keep(self) -> Self:
        """Return it with a list of vectors, each as small as it can be."""
        query = None if self.query is None else held.compact(self.query)
        is_table = isinstance(self.vectors, np.ndarray)
        return self._replace(
            query=query, vectors=list(held.compact(self.vectors)) if is_table else self.vectors
        )

    def squares(self, distances: Distances, tolerance: float = 0.0) -> Floats:
        """Return each result's squared distance from the query, or NaN where that is not known."""
        query, vectors = self.query, self.vectors
        if query is not None and self.items is not None:
            return distances.of_items(query, self.items, tolerance)
        if query is not None and isinstance(vectors, np.ndarray) and len(vectors):
            return distances.exact(query, vectors)
        squares = np.full(self.size, np.nan)
        known = [place for place, vector in enumerate(vectors) if vector is not None]
        if query is not None and known:
            squares[known] = distances.exact(query, [vectors[place] for place in known])
        return squares


class Reader:
    """A reader of vectors and ids. The first vector fixes its `features` for good."""

    def __init__(
        self, features: Features, items: Items, cosine: bool, rank: Callable[[int], int]
    ) -> None:
        self.features, self._items, self._cosine, self._rank = features, items, cosine, rank

    def candidates(
        self, query: Any, results: Any, needs_vectors: bool, to_rerank: bool
    ) -> Candidates:
        """Read a list. If it `needs_vectors`, the query and at least one result must have one."""
        point = self._query(query, needs_vectors)
        if self._is_a_row_of_ids(results, needs_vectors):
            results = results[0]
        if frames.is_frame(results) or getattr(results, "ndim", 1) == 2:
            rows = self._rows(results)
            return Candidates(self.features, point, rows)
        if isinstance(results, set | frozenset):
            raise InputError("results must be in an order, which a set does not have")
        are_whole = isinstance(results, np.ndarray) and results.dtype.kind in "iu"
        results = listed(results, "results")
        are_plain = bool(results) and (are_whole or _PLAIN_IDS.issuperset(map(type, results)))
        if (
            are_plain
            and to_rerank
            and (items := self._items.catalogue.gathered(results, self._cosine))
        ):
            return Candidates(self.features, point, [], results, items)
        if not any(map(_is_id, results)):
            rows = self._rows(results)
            return Candidates(self.features, point, rows)
        ids = (
            results
            if are_plain
            else [checked_item_id(result) if _is_id(result) else None for result in results]
        )
        found = [
            self.kept_rows([result])[0] if id is None else self._items.get(id)
            for id, result in zip(ids, results, strict=True)
        ]
        if needs_vectors and all(vector is None for vector in found):
            raise self._items.unknown(ids[0])
        return Candidates(self.features, point, found, ids)

    def kept_rows(self, table: Any) -> list[Vector]:
        """Return each row as its own array, as a view would keep the whole table alive."""
        if isinstance(table, np.ndarray) and table.ndim == 2 and len(table) > _ROWS_AT_ONCE:
            with contextlib.suppress(
                InputError
            ):  # It is raised again below, with the row's number.
                parts = np.array_split(table, len(table) // _ROWS_AT_ONCE + 1)
                return [row for part in parts for row in self.kept_rows(part)]
        return [row.copy() for row in held.compact(self._rows(table))]

    def _query(self, query: Any, is_needed: bool) -> Vector | None:
        if query is None:
            if is_needed:
                raise InputError("the query is missing: only a HybridRanker can rank without one")
            return None
        if _is_id(query):
            id = checked_item_id(query)
            if (vector := self._items.get(id)) is None:
                raise InputError(
                    f"the query {brief(id)} is unknown as an item's id: embed a query's text, or "
                    "give a HybridRanker no query, and the text as query_key"
                )
            return vector
        if isinstance(query, np.ndarray) and query.shape[:-1] == (1,):  # As FAISS takes it.
            query = query[0]
        row = self.features.complete_row(query)
        if row is None or (self._cosine and not row.dot(row) > 0):
            row = self._rows([query])[0]
        return cast(Vector, row)

    def _is_a_row_of_ids(self, results: Any, needs_vectors: bool) -> bool:
        """Tell FAISS's (1, k) array of ids from one vector of whole numbers."""
        if not isinstance(results, np.ndarray) or results.shape[:-1] != (1,):
            return False
        if results.dtype.kind not in "iu":
            return bool(results.dtype.kind == "U")
        return (
            not needs_vectors
            or results.shape[1] != self.features.width
            or (
                len(self._items) > 0
                and all(id in self._items or id == -1 for id in results[0].tolist())
            )
        )

    def _rows(self, table: Any) -> Floats:
        if not self.features.width:
            features = self.features.including_numbers(table[:1] if is_sequence(table) else table)
            if len(table) and not features.width:
                raise InputError("a vector needs at least one number")
            require_size(self._rank(features.width), features.width)
            self.features = features
        return held.checked(self.features.rows(table), self._cosine)


def checked_clicks(clicked: Sequence[Any], results: int) -> tuple[int, ...]:
    positions = {checked_position(each, results) for each in clicked}
    if len(positions) < len(clicked) == results and positions <= {0, 1}:
        raise InputError(
            f"clicked is {brief(clicked)}, which looks like a 0 or 1 for each result: give the "
            "positions that were clicked, as numpy.flatnonzero(clicked) does"
        )
    return tuple(sorted(positions))


def checked_scores(scores: Any, results: int) -> Floats | None:
    if scores is None:
        return None
    try:
        numbers = np.asarray(scores)
        numbers = numbers[0] if numbers.shape[:-1] == (1,) else numbers  # As FAISS gives them.
        if numbers.ndim != 1 or numbers.dtype.kind in "SUMmc":
            raise TypeError
        is_given = np.not_equal(numbers, np.array(None)) if numbers.dtype == object else None
        numbers = numbers.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"scores must be a list of numbers, not {brief(scores)}") from None
    if len(numbers) != results:
        raise InputError(f"there are {len(numbers):,} scores for {results:,} results")
    if is_given is not None:  # A result whose score is null is like its neighbours in the list.
        if not len(given := np.flatnonzero(is_given)):
            return None
        numbers = np.interp(np.arange(results), given, numbers[given])
    if not np.abs(numbers).max(initial=0) <= LARGEST_VALUE:
        raise InputError(f"scores must be finite and within ±1e150, not {brief(scores)}")
    return numbers


def checked_digest(name: Any, role: str) -> int | None:
    return None if name is None else id_digest(evidence.checked_key(name, role))


def checked_item_id(id: Any) -> Hashable:
    if not _is_id(id) or isinstance(id, bool):
        raise InputError(f"an item's id is text or a whole number, not {brief(id)}")
    return evidence.checked_key(id, "id")


def listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | dict) or not np.iterable(values):
        raise InputError(f"{name} must be a list, not {brief(values)}")
    return list(values.tolist() if isinstance(values, np.ndarray) and values.ndim == 1 else values)


def _is_id(point: Any) -> bool:
    return isinstance(point, str | int | np.integer)
