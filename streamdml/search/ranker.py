"""A distance for search, learned from what was shown and clicked."""

import logging
from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.features import Features, is_sequence
from streamdml.limits import MOST_RESULTS
from streamdml.model import saving
from streamdml.model.protocol import Model
from streamdml.search import vectors as held
from streamdml.search.examples import Example
from streamdml.search.join import Click, checked_position, checked_time
from streamdml.search.model import RankerModel
from streamdml.search.state import FORMAT, RankerState, locked
from streamdml.search.vectors import Vector
from streamdml.storage.disk import FilePath
from streamdml.validation import evidence, frames
from streamdml.validation.size import require_size

_log = logging.getLogger("streamdml")


class FeedbackRanker(RankerState):
    """Learn a distance from clicks and ratings. It ranks by yours until feedback favours another.

    A query or a result is a vector, or the id of an item that was added. A method that refuses its
    input raises `InputError` and leaves the ranker as it was. Threads may share a ranker.

    Parameters
    ----------
    distance
        Your index's: "euclidean" (the default) or "cosine".
    n_components
        The dimensions of a learned metric. By default, one for each feature.
    init
        A `Metric` to start from, in place of `distance`.
    guard
        If False, every step is served untested. That can harm queries that had no clicks.
    batch_size
        The clicked impressions and the ratings that make one step.
    learning_rate
        The size of the first steps.
    join_window, max_waiting
        For how many seconds of event time an impression with an id takes clicks, and how many may
        wait at once.
    seed
        Makes runs repeatable.

    Examples
    --------
    >>> random, ranker = np.random.default_rng(0), FeedbackRanker(seed=0)
    >>> for _ in range(2000):  # These users care only for the first feature.
    ...     query, *results = random.normal(size=(11, 4))
    ...     clicked = [p for p, x in enumerate(results) if abs(x[0] - query[0]) < 0.3]
    ...     ranker.learn_impression(query, results, clicked)
    >>> ranker.rerank([0, 0, 0, 0], [[1, 0, 0, 0], [0, 1, 1, 1]])
    [1, 0]

    """

    @locked
    def add_items(self, ids: Iterable[Hashable], vectors: Any) -> None:
        """Add or replace items, which can then be named by id, and serve as random negatives."""
        if getattr(vectors, "ndim", 2) == 1:  # A frame's column of embeddings.
            vectors = list(vectors)
        features = self._features_for(vectors)
        rows = self._rows(features, vectors)
        names = evidence.each(ids, len(rows), _checked_id, "ids")
        if names:
            self._adopt(features)
        for id, row in zip(names, held.compact(rows), strict=True):
            self._items.put(id, row.copy())  # A view would keep the whole table alive.

    @locked
    def remove_items(self, ids: Iterable[Hashable]) -> None:
        """Delete items. An id that is not there is passed over."""
        for id in list(map(_checked_id, _listed(ids, "ids"))):
            self._items.remove(id)

    @locked
    def learn_impression(
        self,
        query: Any,
        results: Any,
        clicked: Iterable[int] = (),
        *,
        id: Hashable | None = None,
        time: Any = None,
        w: float = 1.0,
    ) -> None:
        """Learn from the `results` that were shown, in order, and the positions clicked, from 0.

        With an `id` it counts once however often it comes, and waits for `learn_click`.
        """
        self._impression(query, results, clicked, id, time, w, "")
        self._log_refusals()

    @locked
    def learn_click(self, impression: Hashable, position: int, *, time: Any = None) -> None:
        """Add a click to the impression with that id. With a `time` it may also come first."""
        self._click(impression, position, time, "", None)
        self._log_refusals()

    @locked
    def learn_rating(self, query: Any, item: Any, liked: bool, *, w: float = 1.0) -> None:
        """Learn that `item` is a good or a bad answer to `query`, outside any list."""
        if not isinstance(liked, bool | np.bool_):
            raise InputError(f"liked must be True or False, not {brief(liked)}")
        w = evidence.checked_weight(w)
        features, point, results = self._read(query, [item])
        self._adopt(features)
        self._take(Example(point, results, (0,) if liked else (), w, is_rating=True))

    @locked
    def flush(self) -> None:
        """Wait for no more clicks, and take a step on whatever is left, as at the end of a log."""
        self._flush()
        self._log_refusals()

    @locked
    def rerank(self, query: Any, candidates: Any) -> list[int]:
        """Return the positions in `candidates`, best first. Equals keep their order."""
        _, point, results = self._read(query, candidates, to_keep=False)
        if not len(results):
            return []
        differences = held.stacked(results, self._cosine)
        differences -= held.stacked([point], self._cosine)
        if self._served is not None:
            differences = differences @ self._served.T
        squares = np.einsum("ij,ij->i", differences, differences)
        order: list[int] = np.argsort(squares, kind="stable").tolist()
        return order

    @locked
    def save(self, path: FilePath) -> None:
        """Write the whole state, to carry on learning later. See also `metric.save`."""
        saving.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. The learner carries on exactly as the saved one would."""
        return saving.load(cls, FORMAT, path)

    def __streamdml_model__(self) -> Model:
        return RankerModel(self)

    @locked
    def __getstate__(self) -> dict[str, Any]:
        own = vars(RankerState())
        others = {name: value for name, value in vars(self).items() if name not in own}
        return FORMAT.pickled(saving.whole_state(RankerModel(self)).copy(), others)

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        state, attributes = FORMAT.unpickled(pickled)
        RankerState.__init__(self, **saving.saved_options(state))
        self._restore(state)
        vars(self).update(attributes)

    # For the model. The first two return the number of events to count as applied.

    def _impression(
        self, query: Any, results: Any, clicked: Any, id: Any, time: Any, w: Any, source: str
    ) -> int:
        id, time, w = evidence.checked_id(id), checked_time(time), evidence.checked_weight(w)
        features, point, shown = self._read(query, results)
        if len(shown) > MOST_RESULTS:
            raise InputError(
                f"{len(shown):,} results are over the limit of {MOST_RESULTS:,} a list"
            )
        positions = {checked_position(each, len(shown)) for each in _listed(clicked, "clicked")}
        self._adopt(features)
        example = Example(point, shown, tuple(sorted(positions)), w)
        if id is None:
            self._take(example)
            return 1
        counted = self._join.add_impression(id, example, time, source)
        self._take_closed()
        return counted

    def _click(self, impression: Any, position: Any, time: Any, source: str, origin: Any) -> int:
        id = evidence.checked_key(impression, "impression's id")
        click = Click(id, checked_position(position), checked_time(time), origin)
        counted = self._join.add_click(click, source)
        self._take_closed()
        return counted

    def _flush(self) -> None:
        self._join.refuse_clicks()
        self._join.close_impressions()
        self._take_closed()
        if self._pending:
            self._step()

    def _refusals(self) -> list[tuple[Click, str]]:
        refused, self._join.refused = self._join.refused, []
        return refused

    def _log_refusals(self) -> None:
        for _, reason in self._refusals():
            _log.warning("an earlier click is refused: %s", reason)

    def _take_closed(self) -> None:
        while self._join.closed:
            self._take(self._join.closed.popleft())

    def _read(self, query: Any, results: Any, *, to_keep: bool = True) -> tuple[Features, Any, Any]:
        """Return the features that a query and its results have, and their vectors."""
        if isinstance(query, np.ndarray) and query.shape[:-1] == (1,):  # As FAISS takes it.
            query = query[0]
        features = self._features if _is_id(query) else self._features_for([query])
        (point,) = self._vectors(features, [query], to_keep)
        return features, point, self._vectors(features, results, to_keep)

    def _vectors(self, features: Features, points: Any, to_keep: bool) -> list[Vector] | Vector:
        if not (frames.is_frame(points) or getattr(points, "ndim", 1) == 2):
            if isinstance(points, set | frozenset):
                raise InputError("results must be in an order, which a set does not have")
            points = _listed(points, "results")
            if any(map(_is_id, points)):
                return [
                    self._items[_checked_id(point)]
                    if _is_id(point)
                    else self._vectors(features, [point], to_keep)[0]
                    for point in points
                ]
        rows = self._rows(features, points)
        return list(held.compact(rows)) if to_keep else rows

    def _rows(self, features: Features, table: Any) -> Any:
        return held.checked(features.rows(table), self._cosine)

    def _features_for(self, table: Any) -> Features:
        """Return the features to read `table` with. The first vector fixes them for good."""
        if self._features.width:
            return self._features
        features = self._features.including(table[:1] if is_sequence(table) else table)
        if len(table) and not features.width:
            raise InputError("a vector needs at least one number")
        require_size(self._rank(features.width), features.width)
        return features


def _is_id(point: Any) -> bool:
    return isinstance(point, str | int | np.integer)


def _checked_id(id: Any) -> Hashable:
    if not _is_id(id) or isinstance(id, bool):
        raise InputError(f"an item's id is text or a whole number, not {brief(id)}")
    return evidence.checked_key(id, "id")


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | dict) or not np.iterable(values):
        raise InputError(f"{name} must be a list, not {brief(values)}")
    return list(values)
