"""A distance for search, learned from what was shown and clicked."""

import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, Self

import numpy as np

from streamdml.base.limits import MOST_RESULTS
from streamdml.base.model import events, saving
from streamdml.base.model.protocol import Model
from streamdml.base.storage.disk import FilePath
from streamdml.base.validation import evidence
from streamdml.base.validation.times import checked_time
from streamdml.errors import InputError, brief
from streamdml.search.examples import Example
from streamdml.search.format import FORMAT
from streamdml.search.join import Arrival, Click, checked_position
from streamdml.search.model import RankerModel
from streamdml.search.reading import (
    Candidates,
    Reader,
    checked_clicks,
    checked_digest,
    checked_item_id,
    checked_scores,
    listed,
)
from streamdml.search.state import RankerState, locked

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

    _constructor: ClassVar[Callable[..., None]] = RankerState.__init__  # not a user's subclass's
    _needs_vectors = True

    @locked
    def add_items(self, ids: Iterable[Hashable], vectors: Any) -> None:
        """Add or replace items, which can then be named by id, and serve as random negatives."""
        if getattr(vectors, "ndim", 2) == 1:  # A frame's column of embeddings.
            vectors = list(vectors)
        reader = self._reader()
        rows = reader.kept_rows(vectors)
        names = evidence.each(ids, len(rows), checked_item_id, "ids")
        if names:
            self._adopt(reader.features)
        for id, row in zip(names, rows, strict=True):
            self._items.put(id, row)

    @locked
    def remove_items(self, ids: Iterable[Hashable]) -> None:
        """Delete items. An id that is not there is passed over."""
        for id in list(map(checked_item_id, listed(ids, "ids"))):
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
        query_key: Hashable | None = None,
    ) -> None:
        """Learn from the `results` that were shown, in order, and the positions clicked, from 0.

        With an `id` it counts once however often it comes, and waits for `learn_click`. A
        `query_key` is a name that is the same for all spellings of a query.
        """
        fields = {"id": id, "weight": w, "time": time, "query_key": query_key}
        self._impression(
            events.Impression(results, query, listed(clicked, "clicked"), **fields), Arrival()
        )
        self._log_refusals()

    @locked
    def learn_click(
        self,
        impression: Hashable,
        position: int | None = None,
        *,
        item: Hashable | None = None,
        time: Any = None,
        w: float = 1.0,
    ) -> None:
        """Add a click on a `position` or an `item` to the impression with that id.

        With a `time` it may also come first. Of two clicks on one result, the heavier counts.
        """
        self._click(events.Click(impression, position, time, item, weight=w), Arrival(), None)
        self._log_refusals()

    @locked
    def learn_rating(
        self,
        query: Any,
        item: Any,
        liked: bool,
        *,
        w: float = 1.0,
        query_key: Hashable | None = None,
    ) -> None:
        """Learn that `item` is a good or a bad answer to `query`, outside any list."""
        if not isinstance(liked, bool | np.bool_):
            raise InputError(f"liked must be True or False, not {brief(liked)}")
        w, key = evidence.checked_weight(w), checked_digest(query_key, "query_key")
        found = self._reader().candidates(query, [item], True, to_rerank=False).to_keep()
        self._adopt(found.features)
        clicked = (0,) if liked else ()
        self._take(Example(found.query, found.vectors, clicked, w, is_rating=True, query_key=key))

    @locked
    def flush(self) -> None:
        """Wait for no more clicks, and take a step on whatever is left, as at the end of a log."""
        self._flush()
        self._log_refusals()

    @locked
    def rerank(self, query: Any, candidates: Any) -> list[int]:
        """Return the positions in `candidates`, best first.

        Equals keep their order, and ids that are not known come last.
        """
        squares = self._read(query, candidates).squares(self._distances)
        order: list[int] = squares.argsort(kind="stable").tolist()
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
        blank = object.__new__(type(self))
        blank._constructor()
        own = vars(blank)
        others = {name: value for name, value in vars(self).items() if name not in own}
        return FORMAT.pickled(saving.whole_state(self.__streamdml_model__()).copy(), others)

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        state, attributes = FORMAT.unpickled(pickled)
        self._constructor(**saving.saved_options(state))
        self._restore(state)
        vars(self).update(attributes)

    # For the model. The first two return the number of events to count as applied.

    def _impression(self, event: events.Impression, arrival: Arrival) -> int:
        id, time = evidence.checked_id(event.id), checked_time(event.time)
        weight = evidence.checked_weight(event.weight)
        found = (
            self._reader()
            .candidates(event.query, event.results, self._needs_vectors, to_rerank=False)
            .to_keep()
        )
        count = len(found.vectors)
        if count > MOST_RESULTS:
            raise InputError(f"{count:,} results are over the limit of {MOST_RESULTS:,} a list")
        example = Example(
            found.query,
            found.vectors,
            checked_clicks(event.clicked or [], count),
            weight,
            ids=found.ids,
            query_key=checked_digest(event.query_key, "query_key"),
            user=checked_digest(event.user, "user"),
            time=time,
            scores=checked_scores(event.scores, count),
        )
        self._adopt(found.features)
        if id is None:
            self._learn_whole(example)
            return 1
        example = example if id in self._join else self._prepared(example)
        counted = self._join.add_impression(id, example, time, arrival)
        self._take_closed()
        return counted

    def _learn_whole(self, example: Example) -> None:
        """Learn from an impression that waits for no more clicks."""
        example = self._prepared(example)
        if example.clicked:
            self._note_clicks(example, list(example.clicked))
        self._take(example)

    def _click(self, event: events.Click, arrival: Arrival, origin: Any) -> int:
        if event.position is None and event.item is None:
            raise InputError("a click needs a position or an item")
        click = Click(
            evidence.checked_key(event.impression, "impression's id"),
            None if event.position is None else checked_position(event.position),
            checked_time(event.time),
            origin,
            None if event.item is None else checked_item_id(event.item),
            evidence.checked_weight(event.weight),
        )
        counted = self._join.add_click(click, arrival)
        self._take_closed()
        return counted

    def _forget(self, users: Iterable[Hashable]) -> None:
        """Drop all that is held of these users. This ranker holds nothing of any."""

    def _flush(self, keep_open: bool = False) -> None:
        self._join.end(keep_open)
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
        while self._join.clicked:
            self._note_clicks(*self._join.clicked.popleft())
        while self._join.closed:
            self._take(self._join.closed.popleft())
        while self._join.late:
            self._take(self._join.late.popleft(), is_late=True)

    def _reader(self) -> Reader:
        return Reader(self._features, self._items, self._cosine, self._rank)

    def _read(self, query: Any, results: Any) -> Candidates:
        return self._reader().candidates(query, results, self._needs_vectors, to_rerank=True)
