"""Reading what a ranker is given: queries, results, clicks and scores."""

import contextlib
from collections.abc import Hashable, Sequence
from operator import length_hint
from typing import Any, cast

import numpy as np

from streamdml.base.features import is_sequence
from streamdml.base.limits import MOST_RESULTS
from streamdml.base.model import events
from streamdml.base.storage import id_digest
from streamdml.base.validation import evidence, frames
from streamdml.base.validation.size import require_size
from streamdml.base.validation.times import checked_time
from streamdml.base.validation.values import LARGEST_VALUE, Floats
from streamdml.errors import InputError, brief
from streamdml.search import vectors as held
from streamdml.search.cache import Gathered
from streamdml.search.examples import Example
from streamdml.search.interleaving import checked_teams
from streamdml.search.items import Items
from streamdml.search.join import Click, checked_position
from streamdml.search.metric import LearnedMetric
from streamdml.search.results import PADDING, Results
from streamdml.search.vectors import Vector

Ids = Sequence[Hashable | None]  # None for a result that came as a vector

_PLAIN_IDS = frozenset({str, int})
_ROWS_AT_ONCE = 10_000
_ANONYMOUS = frozenset({"", "anonymous", "guest"})


class Reader:
    """A reader of vectors and ids. The first vector fixes its `features` for good.

    If it `needs_vectors`, a list's query and at least one of its results must have one.
    """

    def __init__(self, metric: LearnedMetric, items: Items, needs_vectors: bool) -> None:
        self.features, self._cosine = metric.features, metric.cosine
        self._metric, self._items, self._needs_vectors = metric, items, needs_vectors

    def to_rank(
        self, query: Any, results: Any, scores: Any = None, user: Any = None, key: Any = None
    ) -> Results:
        point = self._query(query, self._needs_vectors)
        vectors, ids, cached = self._results(results, self._needs_vectors, to_rank=True)
        scores = checked_scores(scores, len(ids or vectors))
        user, key = _user_digest(user), checked_digest(key, "query_key")
        example = Example(point, vectors, (), 1.0, False, (), ids, key, user, None, scores)
        return Results(example, self._metric, cached)

    def impression(self, event: events.Impression, former_width: int) -> Example:
        """A search from before the vectors were reset counts without its query's vector."""
        time, weight = checked_time(event.time), evidence.checked_weight(event.weight)
        query = event.query
        if former_width not in (0, self.features.width) and not self._needs_vectors:
            is_former = not _is_id(query) and length_hint(query) == former_width
            if is_former and all(map(_is_id, listed(event.results, "results"))):
                query = None
        query, vectors, ids = self._to_keep(query, event.results, self._needs_vectors)
        if (count := len(vectors)) > MOST_RESULTS:
            raise InputError(f"{count:,} results are over the limit of {MOST_RESULTS:,} a list")
        clicked, scores = (
            checked_clicks(event.clicked or [], count),
            checked_scores(event.scores, count),
        )
        teams, positions = checked_teams(event.teams, count), tuple[int, ...]()
        if event.position is not None and event.id is not None and len(ids) == 1 and not teams:
            positions = (checked_position(event.position, MOST_RESULTS + 1),)
        if ids and ids[-1] == PADDING and PADDING not in self._items:  # It was never shown.
            count = max(list(ids).index(PADDING), max(clicked, default=0) + 1)
        return Example(
            query,
            vectors[:count],
            clicked,
            weight,
            ids=ids[:count],
            query_key=checked_digest(event.query_key, "query_key"),
            user=_user_digest(event.user),
            time=time,
            scores=None if scores is None else scores[:count],
            teams=teams[:count],
            positions=positions,
        )

    def rating(self, event: events.Rating) -> Example:
        if not isinstance(event.liked, bool | np.bool_):
            raise InputError(f"liked must be True or False, not {brief(event.liked)}")
        w, key = evidence.checked_weight(event.weight), checked_digest(event.query_key, "query_key")
        query, vectors, _ = self._to_keep(event.query, [event.item], needs_vectors=True)
        clicked = (0,) if event.liked else ()
        return Example(query, vectors, clicked, w, is_rating=True, query_key=key)

    def kept_rows(self, table: Any) -> list[Vector]:
        """Return each row as its own array, as a view would keep the whole table alive."""
        if isinstance(table, np.ndarray) and table.ndim == 2 and len(table) > _ROWS_AT_ONCE:
            # An error is raised again below, with the row's number.
            with contextlib.suppress(InputError):
                parts = np.array_split(table, len(table) // _ROWS_AT_ONCE + 1)
                return [row for part in parts for row in self.kept_rows(part)]
        return [row.copy() for row in held.compact(self._rows(table))]

    def _to_keep(
        self, query: Any, results: Any, needs_vectors: bool
    ) -> tuple[Vector | None, list[Vector | None], Ids]:
        """Read a list, and make each of its vectors as small as it can be."""
        point = self._query(query, needs_vectors)
        vectors, ids, _ = self._results(results, needs_vectors, to_rank=False)
        vectors = list(held.compact(vectors)) if isinstance(vectors, np.ndarray) else vectors
        return None if point is None else held.compact(point), vectors, ids

    def _results(
        self, results: Any, needs_vectors: bool, to_rank: bool
    ) -> tuple[Any, Ids, Gathered | None]:
        """Return a table or a list of vectors, any ids, and any cached items in their place."""
        if self._is_a_row_of_ids(results, needs_vectors):
            results = results[0]
        if frames.is_frame(results) or getattr(results, "ndim", 1) == 2:
            return self._rows(results), (), None
        if isinstance(results, set | frozenset):
            raise InputError("results must be in an order, which a set does not have")
        are_whole = isinstance(results, np.ndarray) and results.dtype.kind in "iu"
        ids = results = listed(results, "results")
        if not (results and (are_whole or _PLAIN_IDS.issuperset(map(type, results)))):
            if not any(map(_is_id, results)):
                return self._rows(results), (), None
            ids = [checked_item_id(result) if _is_id(result) else None for result in results]
        elif to_rank and (cached := self._items.gathered(ids, self._cosine)):
            return [], ids, cached
        found = [
            self.kept_rows([result])[0] if id is None else self._items.get(id)
            for id, result in zip(ids, results, strict=True)
        ]
        if needs_vectors and all(vector is None for vector in found):
            raise InputError(f"item {brief(ids[0])} is unknown: it was never added, or was deleted")
        return found, ids, None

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
            require_size(self._metric.rank(features.width), features.width)
            self.features = features
        return held.checked(self.features.rows(table), self._cosine)


def checked_click(event: events.Click, origin: Any) -> Click:
    if event.position is None and event.item is None:
        raise InputError("a click needs a position or an item")
    return Click(
        evidence.checked_key(event.impression, "impression's id"),
        None if event.position is None else checked_position(event.position),
        checked_time(event.time),
        origin,
        None if event.item is None else checked_item_id(event.item),
        evidence.checked_weight(event.weight),
    )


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


def _user_digest(user: Any) -> int | None:
    is_anonymous = isinstance(user, str) and user.strip().lower() in _ANONYMOUS
    return None if is_anonymous else checked_digest(user, "user")


def checked_digests(users: Sequence[Any]) -> set[int]:
    return {checked_digest(user, "user") or 0 for user in users}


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
