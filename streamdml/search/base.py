"""The ranker: it reads events, joins clicks, and has a `Scoring` learn from them and rank."""

import copy
import dataclasses
import inspect
import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, Self

import numpy as np

from streamdml.base.features import Features
from streamdml.base.metric import Metric, require_metric
from streamdml.base.model import saving
from streamdml.base.model.events import (
    Click,
    Event,
    Forget,
    Impression,
    Item,
    Rating,
    ResetVectors,
    Tombstone,
    kind_of,
)
from streamdml.base.model.outputs import Applied, Output, Rejection
from streamdml.base.model.protocol import Model, Traits, name_of
from streamdml.base.storage import State, typed
from streamdml.base.storage.disk import FilePath
from streamdml.base.storage.saved import restore, state_of
from streamdml.base.validation import evidence, options
from streamdml.errors import InputError, brief
from streamdml.search.cross_fitting import CrossFit
from streamdml.search.examples import Example
from streamdml.search.format import FORMAT
from streamdml.search.interleaving import Tally, Team, drafted
from streamdml.search.items import Items
from streamdml.search.join import Arrival, Join
from streamdml.search.locks import Locks
from streamdml.search.metric import LearnedMetric
from streamdml.search.reading import Reader, checked_click, checked_item_id, listed
from streamdml.search.report import TALLIED, RankerReport
from streamdml.search.scoring import DistanceAlone, Scoring
from streamdml.search.vectors import Table, VectorTable

_log = logging.getLogger("streamdml")

_DIRECT = Arrival()  # of an event that a method was given


class Ranker(Model):
    """A ranker that adds up terms, and learns them from impressions, clicks and ratings.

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

    """

    traits = Traits(FORMAT, {Item, Impression, Click, Rating, Tombstone, Forget, ResetVectors})

    def __init__(
        self,
        *,
        distance: str | None = None,
        n_components: int | None = None,
        init: Metric | None = None,
        guard: bool = True,
        batch_size: int = 100,
        learning_rate: float = 0.25,
        join_window: float = 1800.0,
        max_waiting: int = 100_000,
        seed: int | None = None,
    ) -> None:
        if distance not in (None, "euclidean", "cosine"):
            raise InputError(f"distance must be 'euclidean' or 'cosine', not {brief(distance)}")
        require_metric(init)
        if not isinstance(guard, bool):
            raise InputError(f"guard must be True or False, not {brief(guard)}")
        options.require_whole("n_components", 1 if n_components is None else n_components, 1)
        options.require_whole("seed", 0 if seed is None else seed, 0)
        options.require_whole("batch_size", batch_size, 1)
        options.require_whole("max_waiting", max_waiting, 1)
        options.require_between("learning_rate", learning_rate, 0, 10)
        options.require_between("join_window", join_window, 0, 1e9)
        cosine = distance == "cosine" if init is None else init.normalize
        if distance is not None and cosine != (distance == "cosine"):
            raise InputError(f"distance is {distance!r}, but init was made for the other")
        self.distance, self.init, self.guard = distance, init, guard
        self.n_components = None if n_components is None else int(n_components)
        self.seed = None if seed is None else int(seed)
        self.batch_size, self.max_waiting = int(batch_size), int(max_waiting)
        self.learning_rate, self.join_window = float(learning_rate), float(join_window)

        self._locks, self._items = Locks(), Items()
        self._join = Join(self.join_window, self.max_waiting, self.batch_size)
        self._metric = LearnedMetric(init, cosine, self.n_components, self.seed)
        self._scoring: Scoring = DistanceAlone()
        self._pending: list[Example] = []
        self._tally, self._coins = Tally(), np.random.default_rng(self.seed)
        self._former_width = 0  # before the vectors were reset

    _constructor: ClassVar[Callable[..., None]] = __init__  # not a user's subclass's

    @property
    def metric(self) -> Metric:
        """The distance that is served. It is the same object until a new one has won."""
        with self._locks.learning:
            return self._metric.published(self._name)

    @property
    def lead(self) -> float:
        """How far feedback favours the next metric, or a hybrid's best part, in standard errors."""
        with self._locks.learning:
            return self._scoring.lead(self._metric)

    @property
    def counts(self) -> dict[str, int]:
        """What was learned and served so far, and what is held.

        The keys are `learned`, `switches`, `items`, `waiting_impressions`, `waiting_clicks` and
        `duplicates`. A `HybridRanker` adds `queries` and `users`.
        """
        with self._locks.learning:
            return {
                "learned": self._metric.learned,
                "switches": self._metric.switches,
                "items": len(self._items),
                "waiting_impressions": self._join.waiting,
                "waiting_clicks": self._join.waiting_clicks,
                "duplicates": self._join.duplicates,
            } | self._scoring.counts()

    def add_items(self, ids: Iterable[Hashable], vectors: Any) -> None:
        """Add or replace items, which can then be named by id, and serve as random negatives."""
        if getattr(vectors, "ndim", 2) == 1:  # A frame's column of embeddings.
            vectors = list(vectors)
        with self._locks.learning:
            rows = (reader := self._reader()).kept_rows(vectors)
            if names := evidence.each(ids, len(rows), checked_item_id, "ids"):
                self._adopt(reader.features)
            with self._locks.changing():
                for id, row in zip(names, rows, strict=True):
                    self._items.put(id, row)

    def replace_items(self, ids: Iterable[Hashable], vectors: Any) -> None:
        """Replace all items by those of a new embedding model, which may have another width.

        Counts of clicks stay. The learned distance, any `init`, and users' embeddings go.
        """
        # A bad table must change nothing.
        (checked := Ranker(distance="cosine" if self._metric.cosine else None)).add_items(
            ids, vectors
        )
        with self._locks.learning, self._locks.changing():
            self._reset_vectors()
            self._metric.adopt(checked.known_features)
            for id in checked._items:
                self._items.put(id, checked._items.get(id))

    def remove_items(self, ids: Iterable[Hashable]) -> None:
        """Delete items. An id that is not there is passed over."""
        names = list(map(checked_item_id, listed(ids, "ids")))
        with self._locks.learning, self._locks.changing():
            for id in names:
                self._items.put(id, None)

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
        self._learn(Click(impression, position, time, item, weight=w))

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
        self._learn(Rating(query, item, liked, query_key, weight=w))

    def flush(self) -> None:
        """Wait for no more clicks, and take a step on whatever is left, as at the end of a log."""
        _log_refusals(self.end_stream(flush=True))

    def save(self, path: FilePath) -> None:
        """Write the whole state, to carry on learning later. See also `metric.save`."""
        with self._locks.learning:
            saving.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. The learner carries on exactly as the saved one would."""
        return saving.load(cls, FORMAT, path)

    def __repr__(self) -> str:
        return f"{self._name}({self.known_features.width} features, {self.counts})"

    def __getstate__(self) -> dict[str, Any]:
        (blank := object.__new__(type(self)))._constructor()
        with self._locks.learning:
            others = {name: value for name, value in vars(self).items() if name not in vars(blank)}
            return FORMAT.pickled(saving.whole_state(self).copy(), others)

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        state, attributes = FORMAT.unpickled(pickled)
        self._constructor(**saving.saved_options(state))
        self.restore_state(state)
        vars(self).update(attributes)

    # As a `Model`

    @property
    def known_features(self) -> Features:
        return self._metric.features

    @property
    def item_store(self) -> Items:
        return self._items

    def apply(self, event: Event, position: Any) -> list[Output]:
        """Apply an event. A click that comes before its impression counts once that has come."""
        with self._locks.learning:
            return [Applied(self._apply(event, Arrival.at(position))), *self._join.rejections()]

    def end_stream(self, flush: bool) -> list[Rejection]:
        with self._locks.learning:
            self._join.end(keep_open=not flush)
            self._take_joined()
            if self._pending:
                self._step()
            return self._join.rejections()

    def report(self) -> RankerReport:
        tally = {name: getattr(self._tally, name) for name in TALLIED}
        return RankerReport(**self.counts, lead=self.lead, **tally).with_preference()

    def settings(self) -> dict[str, Any]:
        names = inspect.signature(self._constructor).parameters
        return {name: getattr(self, name) for name in names}

    def saved_state(self) -> State:
        with self._locks.learning:
            table, state = VectorTable(), state_of(self._metric)
            values, arrays = state_of(self._scoring)
            state = State(state.values | values, state.arrays | arrays)
            for part in self._tables():
                part.add_to(state, table)
            state.values["pending"] = [example.to_json(table) for example in self._pending]
            state.values["tally"] = dataclasses.asdict(self._tally)
            state.values["former_width"] = self._former_width
            table.add_to(state.arrays, self.known_features.width)
            return state

    def restore_state(self, state: State) -> None:
        with self._locks.learning, self._locks.changing():
            self._metric.cross_fit = CrossFit.blank() if "cross_fit" in state.values else None
            restore(self._metric, state)
            restore(self._scoring, state)
            table = VectorTable.of(state.arrays, self.known_features.width)
            for part in self._tables():
                part.restore(state, table)
            self._pending = [Example.from_json(each, table) for each in state.values["pending"]]
            self._tally = typed(state.values.get("tally", {}), Tally)
            self._former_width = typed(state.values.get("former_width", 0), int)

    def replace_with(self, other: Self) -> None:
        with self._locks.learning, self._locks.changing():
            vars(self).update(item for item in vars(other).items() if item[0] != "_locks")

    def roll_back_to(self, metric: Metric) -> None:
        with self._locks.learning, self._locks.changing():
            self._metric.reset(metric)
            self._pending = []

    # Ranking and learning

    @property
    def _name(self) -> str:
        return name_of(self)

    def _reader(self) -> Reader:
        return Reader(self._metric, self._items, self._scoring.needs_vectors)

    def _tables(self) -> list[Table]:
        return [self._items, self._join, *self._scoring.tables]

    def _adopt(self, features: Features) -> None:
        if features is not self._metric.features:
            with self._locks.changing():
                self._metric.adopt(features)

    @property
    def _serves_own(self) -> bool:
        return self.guard and self._tally.has_lost

    def _order(self, *asked: Any) -> list[int]:
        with self._locks.turn, self._locks.ranking:
            costs = self._scoring.costs(self._reader().to_rank(*asked), self._serves_own)
        order: list[int] = costs.argsort(kind="stable").tolist()
        return order

    def _interleaved(self, *asked: Any) -> tuple[list[int], list[Team]]:
        """It tests the learned order even while that is not served, so that it can come back."""
        with self._locks.turn, self._locks.ranking:
            results = self._reader().to_rank(*asked)
            own, learned = (
                self._scoring.costs(results, own_alone).argsort(kind="stable").tolist()
                for own_alone in (True, False)
            )
        return drafted(own, learned, self._coins)

    def _reset_vectors(self) -> None:
        """The caller holds the locks for learning and for changing."""
        self._items.delete_all()
        old, self._metric = self._metric, self._metric.without_vectors()
        self._former_width = old.features.width or self._former_width
        if self.init is not None:
            self.init, self.distance = None, "cosine" if old.cosine else self.distance
        self._scoring.forget_vectors()
        self._join.change_examples(self._scoring.without_vectors)
        pending = map(self._scoring.without_vectors, self._pending)
        self._pending = [example for example in pending if example.parts is not None]

    def _learn(self, event: Event) -> None:
        with self._locks.learning:
            self._apply(event, _DIRECT)
            _log_refusals(self._join.rejections())

    def _apply(self, event: Event, arrival: Arrival) -> int:
        """Return how many events to count as applied. The caller holds the lock for learning."""
        match event:
            case Impression():
                return self._add_impression(event, arrival)
            case Click():
                counted = self._join.add_click(checked_click(event, arrival.origin), arrival)
                self._take_joined()
                return counted
            case Rating():
                example = (reader := self._reader()).rating(event)
                self._adopt(reader.features)
                self._take(example)
            case Forget(user=None):
                raise InputError('a ranker forgets a "user": an item event deletes an item')
            case Forget():
                self._forget([event.user])
            case Item(x=None):
                self.remove_items([event.id])
            case Item():
                self.add_items([event.id], [event.x])
            case ResetVectors():
                with self._locks.changing():
                    self._reset_vectors()
            case Tombstone():
                self.remove_items(self._items.named_by(event.key))
            case _:
                raise InputError(
                    f"{self._name} cannot learn from {kind_of(event)} events, only from "
                    "items, impressions, clicks and ratings"
                )
        return 1

    def _add_impression(self, event: Impression, arrival: Arrival) -> int:
        id = evidence.checked_id(event.id)
        example = (reader := self._reader()).impression(event, self._former_width)
        self._adopt(reader.features)
        if id is None:
            self._take_whole(example)
            return 1
        if id not in self._join and not example.positions:
            with self._locks.changing():
                example = self._scoring.shown(example, self._metric)
        counted = self._join.add_impression(id, example, arrival)
        self._take_joined()
        return counted

    def _take_whole(self, example: Example) -> None:
        """Learn from an impression that waits for no more clicks."""
        with self._locks.changing():
            example = self._scoring.shown(example, self._metric)
            if example.clicked:
                self._scoring.clicked(example, list(example.clicked), self._metric)
        self._take(example)

    def _take_joined(self) -> None:
        while self._join.clicked:
            with self._locks.changing():
                self._scoring.clicked(*self._join.clicked.popleft(), self._metric)
        while self._join.closed:
            self._take(self._join.closed.popleft())
        while self._join.late:
            self._take(self._join.late.popleft(), is_late=True)

    def _take(self, example: Example, is_late: bool = False) -> None:
        if example.positions:  # Only now is it known to be whole.
            if not is_late:
                self._take_whole(example._replace(positions=()))
            return
        with self._locks.changing():
            if not example.is_rating:
                had_lost = self._tally.has_lost
                self._tally.count(example, is_late)
                if self.guard and self._tally.has_lost != had_lost:
                    served = "the learned order" if had_lost else "your own order"
                    _log.info("interleaving favours %s, which is now served", served)
            lesson = self._scoring.closed(example, is_late, self._metric)
        if lesson is not None:
            self._pending.append(lesson)
            if len(self._pending) >= self.batch_size:
                self._step()

    def _step(self) -> None:
        """Learn what is pending, on copies: no rerank waits, and an interrupt loses nothing."""
        metric, settings = copy.copy(self._metric), (self.learning_rate, self.guard)
        scoring = self._scoring.stepped(self._pending, metric, self._items, *settings)
        with self._locks.changing():
            self._metric, self._scoring, self._pending = metric, scoring, []

    def _forget(self, users: list[Hashable]) -> None:
        with self._locks.changing():
            digests = self._scoring.forget(users)
        if digests:
            self._join.forget(digests)
            self._pending = [example for example in self._pending if example.user not in digests]


def _log_refusals(rejections: list[Rejection]) -> None:
    for each in rejections:
        _log.warning("an earlier click is refused: %s", each.reason)
