"""Joining clicks to their impressions, by event time, within a bounded window."""

import hashlib
import heapq
import logging
import math
from collections import OrderedDict, deque
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.search.examples import Example
from streamdml.search.vectors import VectorTable
from streamdml.storage import State, key_from_json, key_to_json, typed

_log = logging.getLogger("streamdml")

MANY_MISSES = 20
MISSING_IMPRESSIONS = (
    "many clicks find no impression. In Kafka, a click needs its impression's key, placed by the "
    "same partitioner: with librdkafka, set partitioner=murmur2_random"
)
_REMEMBERED = 100_000
_MOST_UNTIMED = 1000


class Click(NamedTuple):
    """A click on a position or an item. `origin` is where it was read, for a later refusal."""

    impression: Hashable
    position: int | None
    time: float | None
    origin: Any = None
    item: Hashable | None = None
    weight: float = 1.0


class _Open(NamedTuple):
    """An impression that can still take clicks."""

    example: Example
    time: float | None


class Join:
    """A windowed join of clicks to impressions.

    Each source, such as a partition, keeps its own event time, as one may be read far ahead of
    another. There is no monotonic watermark, or one event with a wrong date would end all joins.
    Complete examples gather in `closed`, new clicks in `clicked`, and those that could not be
    joined in `refused`.
    """

    def __init__(self, seconds: float, most: int) -> None:
        self._seconds, self._most = seconds, most
        self._open: OrderedDict[Hashable, _Open] = OrderedDict()
        self._untimed: OrderedDict[Hashable, None] = OrderedDict()
        self._early: OrderedDict[Hashable, dict[Hashable, Click]] = OrderedDict()
        self._deadlines: dict[str, list[tuple[float, int, bool, Hashable]]] = {}
        self._done: OrderedDict[int, bool] = OrderedDict()  # True if `most` cut its wait short
        self._arrivals = self.waiting_clicks = self.duplicates = 0
        self.closed: deque[Example] = deque()
        self.clicked: deque[tuple[Example, list[int]]] = deque()
        self._has_warned = False
        self._misses = 0.0  # a count of the clicks that found no impression, which hits wear down
        self.refused: list[tuple[Click, str]] = []

    def __contains__(self, id: Hashable) -> bool:
        return id in self._open or _digest(id) in self._done

    @property
    def waiting(self) -> int:
        return len(self._open)

    def add_impression(
        self, id: Hashable, example: Example, time: float | None, source: str
    ) -> int:
        """Add an impression. Return how many events count: it, and the clicks that waited."""
        if id in self:
            self.duplicates += 1
            self._merge(id, example)
            return 0
        self._open[id], counted = _Open(example._replace(clicked=()), time), 1
        self._add_clicks(id, example.clicks)
        for click in self._take_early(id):
            try:
                counted += self._attach(click)
            except InputError as error:
                self.refused.append((click, str(error)))
        if time is not None:
            self._schedule(source, time, False, id)
        elif example.clicked:  # It has its clicks, and no time to wait by.
            self._close(id)
        else:
            self._untimed[id] = None
        while len(self._open) > self._most or len(self._untimed) > _MOST_UNTIMED:
            self._close(next(iter(self._untimed or self._open)), len(self._open) > self._most)
        return counted

    def add_click(self, click: Click, source: str) -> int:
        """Add a click. Return 1 if it counts, and 0 if it is a duplicate or must wait."""
        id = click.impression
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
        early = self._early.setdefault(id, {})
        if _target(click) in early:
            self.duplicates += 1
            return 0
        early[_target(click)], self.waiting_clicks = click, self.waiting_clicks + 1
        self._schedule(source, click.time, True, id)
        while self.waiting_clicks > self._most:
            self._refuse_early(next(iter(self._early)), self._too_many("clicks"))
        return 0

    def close_impressions(self) -> None:
        for id in list(self._open):
            self._close(id)

    def forget(self, users: Collection[int]) -> None:
        """Empty these users' waiting impressions. They still take clicks, which teach nothing."""
        for id, (example, time) in self._open.items():
            if example.user in users:
                self._open[id] = _Open(Example(None, [None] * len(example.results), (), 0.0), time)

    def refuse_clicks(self) -> None:
        for id in list(self._early):
            self._refuse_early(id)

    def _attach(self, click: Click) -> int:
        example, time = self._open[click.impression]
        position, clicks = _position(click, example), example.clicks
        if position in clicks and click.weight <= clicks[position]:
            self.duplicates += 1
            return 0
        if time is not None and click.time is not None and click.time > time + self._seconds:
            raise InputError(
                f"impression {brief(click.impression)} has expired: the click came "
                f"{click.time - time:,.0f} s after it, and join_window is {self._seconds:g}"
            )
        self._misses *= 0.99
        self._add_clicks(click.impression, {position: click.weight} if click.weight else {})
        return 1

    def _add_clicks(self, id: Hashable, clicks: dict[int, float]) -> None:
        example, time = self._open[id]
        self._open[id] = _Open(example.with_clicks(example.clicks | clicks), time)
        if new := [position for position in clicks if position not in example.clicked]:
            self.clicked.append((example, new))

    def _merge(self, id: Hashable, again: Example) -> None:
        """Add the clicks of a repeated impression. Some logs send it once more, with its clicks."""
        if id in self._open and len(again.results) == len(self._open[id].example.results):
            self._add_clicks(id, again.clicks | self._open[id].example.clicks)

    def _schedule(self, source: str, now: float, is_click: bool, id: Hashable) -> None:
        """Set the deadline of a new impression or click, and expire those that have passed."""
        deadlines = self._deadlines.setdefault(source, [])
        self._arrivals += 1
        heapq.heappush(deadlines, (now + self._seconds, self._arrivals, is_click, id))
        while deadlines[0][0] < now:
            _, _, was_click, due = heapq.heappop(deadlines)
            (self._refuse_early if was_click else self._close)(due)
        if len(deadlines) > 4 * self._most + 16:  # Most belong to entries that were evicted.
            live = {(d[2], d[3]): d for d in sorted(deadlines, reverse=True)}.values()
            deadlines[:] = sorted(d for d in live if d[3] in (self._early if d[2] else self._open))

    def _close(self, id: Hashable, is_cut: bool = False) -> None:
        self._untimed.pop(id, None)
        if id in self._open:
            self.closed.append(self._open.pop(id).example)
            self._done[_digest(id)] = is_cut
            if is_cut and not self._has_warned:
                self._has_warned = True
                _log.warning("later clicks will be lost: %s", self._too_many("impressions"))
            if len(self._done) > _REMEMBERED:
                self._done.popitem(last=False)

    def _take_early(self, id: Hashable) -> list[Click]:
        clicks = list(self._early.get(id, {}).values())
        if id in self._early:
            # In one statement, so that Ctrl-C leaves the count right.
            self.waiting_clicks, self._early[id] = self.waiting_clicks - len(clicks), {}
            del self._early[id]
        return clicks

    def _too_many(self, kind: str) -> str:
        return f"over max_waiting={self._most} {kind} were waiting, which cut join_window short"

    def _refuse_early(
        self, id: Hashable, why: str = "it did not come while the click waited"
    ) -> None:
        reason = f"impression {brief(id)} is unknown: {why}"
        self._note_misses(len(self._early.get(id, ())))
        self.refused += [(click, reason) for click in self._take_early(id)]

    def _note_misses(self, count: int) -> None:
        if self._misses < MANY_MISSES <= self._misses + count:
            _log.warning(MISSING_IMPRESSIONS)
            self._misses = math.inf
        self._misses += count

    def add_to(self, state: State, table: VectorTable) -> None:
        state.arrays["done"] = np.fromiter(self._done, np.int64, len(self._done))
        state.arrays["done_early"] = np.fromiter(self._done.values(), np.bool_, len(self._done))
        state.values["join"] = {
            "open": [
                [key_to_json(id), example.to_json(table), time]
                for id, (example, time) in self._open.items()
            ],
            "early": [
                [key_to_json(id), *click[1:]]
                for id, clicks in self._early.items()
                for click in clicks.values()
            ],
            "deadlines": {
                source: [[*deadline[:3], key_to_json(deadline[3])] for deadline in deadlines]
                for source, deadlines in self._deadlines.items()
            },
            "counts": [self._arrivals, self.duplicates],
        }

    def restore(self, state: State, table: VectorTable) -> None:
        saved = state.values["join"]
        done = state.arrays["done"]
        were_cut = state.arrays.get("done_early", np.zeros(len(done), np.bool_))
        self._done = OrderedDict(zip(done.tolist(), were_cut.tolist(), strict=True))
        for id, example, time in saved["open"]:
            self._open[key_from_json(id)] = _Open(Example.from_json(example, table), time)
        self._untimed.update((id, None) for id, each in self._open.items() if each.time is None)
        for id, *rest in saved["early"]:
            click = Click(key_from_json(id), *rest)
            self._early.setdefault(click.impression, {})[_target(click)] = click
        for source, deadlines in saved["deadlines"].items():
            self._deadlines[source] = [(a, b, c, key_from_json(id)) for a, b, c, id in deadlines]
        self.waiting_clicks = len(saved["early"])
        self._arrivals, self.duplicates = typed(saved["counts"], list[int])


def _target(click: Click) -> Hashable:
    return click.position, click.item, click.weight


def _position(click: Click, example: Example) -> int:
    if click.position is not None:
        position = checked_position(click.position, len(example.results))
        shown = example.ids[position] if example.ids else None
        if None not in (shown, click.item) and shown != click.item:
            raise InputError(f"position {position} showed {brief(shown)}, not {brief(click.item)}")
        return position
    if click.item not in example.ids:
        raise InputError(
            f"item {brief(click.item)} is not among the results that impression "
            f"{brief(click.impression)} names by id"
        )
    return example.ids.index(click.item)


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
