"""Joining clicks to their impressions, by the stream's time, within a bounded window."""

import functools
import hashlib
import json
import logging
import math
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from streamdml.base.clock import Window
from streamdml.base.model.events import Origin, origin_of
from streamdml.base.model.outputs import Rejection
from streamdml.base.storage import (
    State,
    key_from_json,
    key_to_json,
    keys_to_json,
    other_spelling,
    typed,
)
from streamdml.errors import InputError, brief
from streamdml.search.examples import Example
from streamdml.search.vectors import VectorTable

_log = logging.getLogger("streamdml")

MANY_MISSES = 20
MISSING_IMPRESSIONS = (
    "many clicks find no impression. In Kafka, a click needs its impression's key, placed by the "
    "same partitioner: with librdkafka, set partitioner=murmur2_random"
)
UNTIMED = " untimed"  # after a source's name, for its impressions that have no time
_LOCAL = "", UNTIMED  # the sources of events that come from no topic
_REMEMBERED = 100_000
# The events whose majority ends a wait. To learn too early does no harm, unlike to drop too early.
_SPAN_TO_LEARN, _SPAN_TO_DROP = 15, 1001


class Click(NamedTuple):
    """A click on a position or an item. `origin` is where it was read, for a later refusal."""

    impression: Hashable
    position: int | None
    time: float | None
    origin: Any
    item: Hashable | None
    weight: float

    def rejection(self, reason: str) -> Rejection:
        fields = {"type": "click"} | self._asdict()
        for name, default in (("item", None), ("weight", 1.0)):
            if fields[name] == default:
                del fields[name]
        return Rejection(Origin(*(fields.pop("origin") or ("", 0, 0))), fields, reason)


class Arrival(NamedTuple):
    """The source of an event, such as a partition, and when that received it, if it is known."""

    source: str = ""
    time: float | None = None
    origin: Origin | None = None

    @classmethod
    def at(cls, position: Any) -> Self:
        origin = origin_of(position)
        stamp = getattr(position, "timestamp", -1)  # Kafka's, or the service's, in milliseconds
        source = origin.topic and f"{origin.topic}/{origin.partition}"
        return cls(source, None if stamp < 0 else stamp / 1000, origin)


class _Open(NamedTuple):
    """An impression that can still take clicks."""

    example: Example
    time: float | None  # unless it is plainly wrong
    source: str


class Timeline:
    """One source's time, and what waits by it: each impression's id, with its event's number."""

    def __init__(self, seconds: float) -> None:
        self.events = 0
        self.to_learn = Window(seconds, _SPAN_TO_LEARN, is_eager=True)
        self.to_drop = Window(seconds, _SPAN_TO_DROP)
        self.unlearned: OrderedDict[Hashable, int] = OrderedDict()
        self.open: OrderedDict[Hashable, int] = OrderedDict()
        self.early: OrderedDict[Hashable, int] = OrderedDict()  # those that only clicks have named

    def advance(self, time: float | None) -> None:
        self.events += 1
        if time is not None:
            self.to_learn.advance(time, self.events)
            self.to_drop.advance(time, self.events)

    def to_json(self) -> list[Any]:
        queues = self.unlearned, self.open, self.early
        waiting = [[keys_to_json(list(each)), list(each.values())] for each in queues]
        return [self.events, self.to_learn.to_json(), self.to_drop.to_json(), waiting]

    def restore(self, saved: Any) -> None:
        self.events, to_learn, to_drop, waiting = typed(saved, tuple[int, Any, Any, Any])
        self.to_learn.restore(to_learn)
        self.to_drop.restore(to_drop)
        self.unlearned, self.open, self.early = (
            OrderedDict(zip(map(key_from_json, ids), typed(numbers, list[int]), strict=True))
            for ids, numbers in waiting
        )


class Join:
    """A windowed join of clicks to impressions.

    An impression is learned once its window has passed, or with no time, after `patience` more like
    it. It is held for longer, and a click that comes then is learned by itself. Each source keeps
    its own time, as one may be read far ahead of another.

    Examples to learn gather in `closed`, and in `late` with only their new clicks. All new clicks
    gather in `clicked` too.
    """

    def __init__(self, seconds: float, most: int, patience: int) -> None:
        self._seconds, self._most, self._patience = seconds, most, patience
        self._open: OrderedDict[Hashable, _Open] = OrderedDict()
        self._early: OrderedDict[Hashable, dict[Hashable, Click]] = OrderedDict()
        self._timelines = defaultdict[str, Timeline](functools.partial(Timeline, seconds))
        self._done: OrderedDict[int, bool] = OrderedDict()  # True if `most` cut its wait short
        self.waiting_clicks = self.duplicates = 0
        self.closed: deque[Example] = deque()
        self.late: deque[Example] = deque()
        self.clicked: deque[tuple[Example, list[int]]] = deque()
        self._has_warned = False
        self._misses = 0.0  # a count of the clicks that found no impression, which hits wear down
        self._refused: list[Rejection] = []

    def __contains__(self, id: Hashable) -> bool:
        return id in self._open or _digest(id) in self._done

    @property
    def waiting(self) -> int:
        """The impressions that are not learned yet."""
        return sum(len(each.unlearned) for each in self._timelines.values())

    def rejections(self) -> list[Rejection]:
        """Hand over the clicks that waited, and could not be joined."""
        refused, self._refused = self._refused, []
        return refused

    def add_impression(self, id: Hashable, example: Example, arrival: Arrival) -> int:
        """Add an impression. Return how many events count: it, and the clicks that waited."""
        if example.positions and id in self._open and self._open[id].example.positions:
            known = self._open[id].example
            self._open[id] = self._open[id]._replace(example=(longer := known.with_result(example)))
            self.duplicates += longer is known
            return int(longer is not known)
        if id in self:
            self.duplicates += 1
            self._merge(id, example)
            return 0
        time, counted = example.time, 1
        source = arrival.source + UNTIMED * (time is None)
        timeline = self._timelines[source]
        timeline.unlearned[id] = timeline.open[id] = timeline.events
        is_behind = time is not None and time + self._seconds < timeline.to_drop.clock.now
        self._open[id] = _Open(example.with_clicks({}), None if is_behind else time, source)
        self._add_clicks(id, example.clicks)
        for click in self._take_early(id) + self._take_early(other_spelling(id)):
            try:
                counted += self._attach(click._replace(impression=id))
            except InputError as error:
                self._refused.append(click.rejection(str(error)))
        if time is None and example.clicked:  # It has its clicks, and no time to wait by.
            self._drop(id, timeline)
        self._advance(source, arrival.time if time is None else time)
        while len(self._open) > self._most:
            self._evict(next(iter(self._open)))
        return counted

    def add_click(self, click: Click, arrival: Arrival) -> int:
        """Add a click. Return 1 if it counts, and 0 if it is a duplicate or must wait."""
        if (id := click.impression) not in self and other_spelling(id) in self:
            click = click._replace(impression=(id := other_spelling(id)))
        if id in self._open:
            return self._attach(click)
        if (was_cut := self._done.get(_digest(id))) is not None:
            reason = self._too_many("impressions") if was_cut else "it takes no more clicks"
            raise InputError(f"impression {brief(id)} has expired: {reason}")
        if click.time is None:
            self._note_misses(1)
            raise InputError(
                f"impression {brief(id)} is unknown, and the click has no time to wait by"
            )
        timeline = self._timelines[arrival.source]
        timeline.early.setdefault(id, timeline.events)
        early = self._early.setdefault(id, {})
        if _target(click) in early:
            self.duplicates += 1
            return 0
        early[_target(click)], self.waiting_clicks = click, self.waiting_clicks + 1
        self._advance(arrival.source, click.time)
        while self.waiting_clicks > self._most:
            self._refuse_early(next(iter(self._early)), self._too_many("clicks"))
        return 0

    def end(self, keep_open: bool) -> None:
        """Refuse the clicks that wait, and have the impressions learned."""
        for id in list(self._early):
            self._refuse_early(id)
        for id, each in list(self._open.items()):
            (self._learn if keep_open else self._drop)(id, self._timelines[each.source])

    def forget(self, users: Collection[int]) -> None:
        """Empty these users' waiting impressions. They still take clicks, which teach nothing."""
        for id, each in self._open.items():
            if each.example.user in users:
                empty = Example(None, [None] * len(each.example.results), (), 0.0)
                self._open[id] = each._replace(example=empty)

    def change_examples(self, changed: Callable[[Example], Example]) -> None:
        for id, each in self._open.items():
            self._open[id] = each._replace(example=changed(each.example))

    def _attach(self, click: Click) -> int:
        id = click.impression
        example, time, source = self._open[id]
        position, clicks = _position(click, example), example.clicks
        if position in clicks and click.weight <= clicks[position]:
            self.duplicates += 1
            return 0
        # While the majority says that its window is open, one of these two clocks is wrong.
        timeline = self._timelines[source]
        is_open = id in timeline.unlearned and timeline.events >= _SPAN_TO_LEARN
        delay = 0 if time is None or click.time is None else click.time - time
        if delay > self._seconds and not is_open:
            raise InputError(
                f"impression {brief(id)} has expired: the click came {delay:,.0f} s after it, and "
                f"join_window is {self._seconds:g}"
            )
        self._misses *= 0.99
        self._add_clicks(id, {position: click.weight} if click.weight else {})
        return 1

    def _add_clicks(self, id: Hashable, clicks: dict[int, float]) -> None:
        example, time, source = self._open[id]
        before = example.clicks
        self._open[id] = _Open(example.with_clicks(before | clicks), time, source)
        if new := [position for position in clicks if position not in before]:
            self.clicked.append((example, new))
        if clicks and id not in self._timelines[source].unlearned:
            added = {position: w - before.get(position, 0.0) for position, w in clicks.items()}
            self.late.append(example.with_clicks(added))

    def _merge(self, id: Hashable, again: Example) -> None:
        """Add the clicks of a repeated impression. Some logs send it once more, with its clicks."""
        if id in self._open and len(again.results) == len(self._open[id].example.results):
            known = self._open[id].example.clicked
            self._add_clicks(id, {at: w for at, w in again.clicks.items() if at not in known})

    def _advance(self, source: str, time: float | None) -> None:
        """Count an event of this source, and end each wait that is over."""
        timeline = self._timelines[source]
        timeline.advance(time)
        impatient = timeline.events - self._patience if source.endswith(UNTIMED) else 0
        for id in _older(timeline.unlearned, max(timeline.to_learn.expired, impatient)):
            self._learn(id, timeline)
        for id in _older(timeline.open, timeline.to_drop.expired):
            self._drop(id, timeline)
        for id in _older(timeline.early, timeline.to_drop.expired):
            self._refuse_early(id)
        if source not in _LOCAL:  # It has moved to a topic, so its earlier time stands still.
            for earlier in filter(None, map(self._timelines.get, _LOCAL)):
                for id in _older(earlier.unlearned, earlier.events):
                    self._learn(id, earlier)

    def _learn(self, id: Hashable, timeline: Timeline) -> None:
        if timeline.unlearned.pop(id, None) is not None and id in self._open:
            self.closed.append(self._open[id].example)

    def _drop(self, id: Hashable, timeline: Timeline, is_cut: bool = False) -> None:
        self._learn(id, timeline)
        self._open.pop(id, None)
        timeline.open.pop(id, None)
        self._done[_digest(id)] = is_cut
        if len(self._done) > _REMEMBERED:
            self._done.popitem(last=False)

    def _evict(self, id: Hashable) -> None:
        timeline = self._timelines[self._open[id].source]
        is_cut = timeline.open.get(id, 0) >= timeline.to_learn.expired
        self._drop(id, timeline, is_cut)
        if is_cut and len(timeline.to_learn.clock) and not self._has_warned:
            self._has_warned = True
            _log.warning("later clicks will be lost: %s", self._too_many("impressions"))

    def _take_early(self, id: Hashable) -> list[Click]:
        clicks = list(self._early.get(id, {}).values())
        if id in self._early:
            # In one statement, so that Ctrl-C leaves the count right.
            self.waiting_clicks, self._early[id] = self.waiting_clicks - len(clicks), {}
            del self._early[id]
            for timeline in self._timelines.values():
                timeline.early.pop(id, None)
        return clicks

    def _too_many(self, kind: str) -> str:
        return f"over max_waiting={self._most} {kind} were waiting, which cut join_window short"

    def _refuse_early(
        self, id: Hashable, why: str = "it did not come while the click waited"
    ) -> None:
        reason = f"impression {brief(id)} is unknown: {why}"
        self._note_misses(len(self._early.get(id, ())))
        self._refused += [click.rejection(reason) for click in self._take_early(id)]

    def _note_misses(self, count: int) -> None:
        if self._misses < MANY_MISSES <= self._misses + count:
            _log.warning(MISSING_IMPRESSIONS)
            self._misses = math.inf
        self._misses += count

    def add_to(self, state: State, table: VectorTable) -> None:
        state.arrays["done"] = np.fromiter(self._done, np.int64, len(self._done))
        state.arrays["done_early"] = np.fromiter(self._done.values(), np.bool_, len(self._done))
        impressions = [[each.example.to_json(table), *each[1:]] for each in self._open.values()]
        state.arrays["impressions"] = packed(impressions)
        state.values["join"] = {
            "open": keys_to_json(list(self._open)),
            "early": [
                [key_to_json(id), *click[1:]]
                for id, clicks in self._early.items()
                for click in clicks.values()
            ],
            "timelines": {source: each.to_json() for source, each in self._timelines.items()},
            "duplicates": self.duplicates,
        }

    def restore(self, state: State, table: VectorTable) -> None:
        saved, arrays = state.values["join"], state.arrays
        were_cut = arrays["done_early"].tolist()
        self._done = OrderedDict(zip(arrays["done"].tolist(), were_cut, strict=True))
        impressions = json.loads(arrays["impressions"].tobytes())
        for id, (example, *rest) in zip(saved["open"], impressions, strict=True):
            time, source = typed(rest, tuple[float | None, str])
            self._open[key_from_json(id)] = _Open(Example.from_json(example, table), time, source)
        for id, *rest in saved["early"]:
            click = Click(key_from_json(id), *rest)
            self._early.setdefault(click.impression, {})[_target(click)] = click
        for source, timeline in saved["timelines"].items():
            self._timelines[source].restore(timeline)
        self.waiting_clicks, self.duplicates = len(saved["early"]), typed(saved["duplicates"], int)


def packed(impressions: list[Any]) -> Any:
    """Return JSON as an array, as a busy site's impressions would overflow a file's header."""
    return np.frombuffer(json.dumps(impressions, separators=(",", ":")).encode(), np.uint8)


def _older(queue: OrderedDict[Hashable, int], number: int) -> Iterator[Hashable]:
    """Yield each id that came before this event, and see that it has left the queue."""
    while queue and queue[id := next(iter(queue))] < number:
        yield id
        queue.pop(id, None)


def _target(click: Click) -> Hashable:
    return click.position, click.item, click.weight


def _position(click: Click, example: Example) -> int:
    if click.position is not None:
        position = checked_position(click.position, len(example.results))
        shown = example.ids[position] if example.ids else None
        if None not in (shown, click.item) and shown not in (
            click.item,
            other_spelling(click.item),
        ):
            raise InputError(f"position {position} showed {brief(shown)}, not {brief(click.item)}")
        return position
    item = click.item if click.item in example.ids else other_spelling(click.item)
    if item not in example.ids:
        raise InputError(
            f"item {brief(click.item)} is not among the results that impression "
            f"{brief(click.impression)} names by id"
        )
    return example.ids.index(item)


def checked_position(position: Any, results: int | None = None) -> int:
    if isinstance(position, float) and position.is_integer():  # As a data frame writes it.
        position = int(position)
    if isinstance(position, bool) or not isinstance(position, int | np.integer) or position < 0:
        raise InputError(f"a position is a whole number, from 0, not {brief(position)}")
    if results is not None and position >= results:
        raise InputError(
            f"position {brief(position)} is outside a list of {results}, counted from 0"
        )
    return int(position)


def _digest(id: Hashable) -> int:
    text = repr(id).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)
