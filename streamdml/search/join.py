"""Joining clicks to their impressions, by event time, within a bounded window."""

import hashlib
import heapq
import math
import re
from collections import OrderedDict, deque
from collections.abc import Hashable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.search.examples import Example
from streamdml.search.vectors import VectorTable
from streamdml.storage import State, key_from_json, key_to_json, typed

_REMEMBERED = 100_000
_MOST_UNTIMED = 1000
_LATEST_SECONDS = 1e11  # The year 5138, so anything larger is in milliseconds.


class Click(NamedTuple):
    """A click on an impression. `origin` is where it was read, for a refusal that comes later."""

    impression: Hashable
    position: int
    time: float | None
    origin: Any = None


class _Open(NamedTuple):
    """An impression that can still take clicks."""

    example: Example
    time: float | None


class Join:
    """A windowed join of clicks to impressions.

    Each source, such as a partition, keeps its own event time, as one may be read far ahead of
    another. There is no monotonic watermark, or one event with a wrong date would end all joins.
    Complete examples gather in `closed`, and clicks that could not be joined in `refused`.
    """

    def __init__(self, seconds: float, most: int) -> None:
        self._seconds, self._most = seconds, most
        self._open: OrderedDict[Hashable, _Open] = OrderedDict()
        self._untimed: OrderedDict[Hashable, None] = OrderedDict()
        self._early: OrderedDict[Hashable, dict[int, Click]] = OrderedDict()
        self._deadlines: dict[str, list[tuple[float, int, bool, Hashable]]] = {}
        self._done: OrderedDict[int, None] = OrderedDict()
        self._arrivals = self.waiting_clicks = self.duplicates = 0
        self.closed: deque[Example] = deque()
        self.refused: list[tuple[Click, str]] = []

    @property
    def waiting(self) -> int:
        return len(self._open)

    def add_impression(
        self, id: Hashable, example: Example, time: float | None, source: str
    ) -> int:
        """Add an impression. Return how many events count: it, and the clicks that waited."""
        if id in self._open or _digest(id) in self._done:
            self.duplicates += 1
            self._merge(id, example)
            return 0
        self._open[id], counted = _Open(example, time), 1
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
            self._close(next(iter(self._untimed or self._open)))
        return counted

    def add_click(self, click: Click, source: str) -> int:
        """Add a click. Return 1 if it counts, and 0 if it is a duplicate or must wait."""
        id = click.impression
        if id in self._open:
            return self._attach(click)
        if _digest(id) in self._done:
            raise InputError(f"impression {brief(id)} has expired: it takes no more clicks")
        if click.time is None:
            raise InputError(
                f"impression {brief(id)} is unknown, and the click has no time to wait by"
            )
        early = self._early.setdefault(id, {})
        if click.position in early:
            self.duplicates += 1
            return 0
        early[click.position], self.waiting_clicks = click, self.waiting_clicks + 1
        self._schedule(source, click.time, True, id)
        while self.waiting_clicks > self._most:
            self._refuse_early(next(iter(self._early)))
        return 0

    def close_impressions(self) -> None:
        for id in list(self._open):
            self._close(id)

    def refuse_clicks(self) -> None:
        for id in list(self._early):
            self._refuse_early(id)

    def _attach(self, click: Click) -> int:
        example, time = self._open[click.impression]
        checked_position(click.position, len(example.results))
        if click.position in example.clicked:
            self.duplicates += 1
            return 0
        if time is not None and click.time is not None and click.time > time + self._seconds:
            raise InputError(
                f"impression {brief(click.impression)} has expired: the click came "
                f"{click.time - time:,.0f} s after it, and join_window is {self._seconds:g}"
            )
        clicked = tuple(sorted([*example.clicked, click.position]))
        self._open[click.impression] = _Open(example._replace(clicked=clicked), time)
        return 1

    def _merge(self, id: Hashable, again: Example) -> None:
        """Add the clicks of a repeated impression. Some logs send it once more, with its clicks."""
        if id in self._open and len(again.results) == len(self._open[id].example.results):
            example, time = self._open[id]
            clicked = tuple(sorted({*example.clicked, *again.clicked}))
            self._open[id] = _Open(example._replace(clicked=clicked), time)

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

    def _close(self, id: Hashable) -> None:
        self._untimed.pop(id, None)
        if id in self._open:
            self.closed.append(self._open.pop(id).example)
            self._done[_digest(id)] = None
            if len(self._done) > _REMEMBERED:
                self._done.popitem(last=False)

    def _take_early(self, id: Hashable) -> list[Click]:
        clicks = list(self._early.get(id, {}).values())
        if id in self._early:
            # In one statement, so that Ctrl-C leaves the count right.
            self.waiting_clicks, self._early[id] = self.waiting_clicks - len(clicks), {}
            del self._early[id]
        return clicks

    def _refuse_early(self, id: Hashable) -> None:
        reason = f"impression {brief(id)} is unknown: it did not come while the click waited"
        self.refused += [(click, reason) for click in self._take_early(id)]

    def add_to(self, state: State, table: VectorTable) -> None:
        state.arrays["done"] = np.fromiter(self._done, np.int64, len(self._done))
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
        self._done = OrderedDict.fromkeys(state.arrays["done"].tolist())
        for id, example, time in saved["open"]:
            self._open[key_from_json(id)] = _Open(Example.from_json(example, table), time)
        self._untimed.update((id, None) for id, each in self._open.items() if each.time is None)
        for id, *rest in saved["early"]:
            click = Click(key_from_json(id), *rest)
            self._early.setdefault(click.impression, {})[click.position] = click
        for source, deadlines in saved["deadlines"].items():
            self._deadlines[source] = [(a, b, c, key_from_json(id)) for a, b, c, id in deadlines]
        self.waiting_clicks = len(saved["early"])
        self._arrivals, self.duplicates = typed(saved["counts"], list[int])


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


def checked_time(time: Any) -> float | None:
    """Return seconds since 1970. A date with no zone is in UTC."""
    if time is None:
        return None
    try:
        moment = str(time.astype("datetime64[ms]")) if isinstance(time, np.datetime64) else time
        if isinstance(moment, str):
            is_number = re.fullmatch(r"\d{9,}(\.\d*)?", moment)
            moment = float(moment) if is_number else datetime.fromisoformat(moment)
        if isinstance(moment, datetime):
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        seconds = math.ldexp(moment, 0)
        if abs(seconds) < 1000 * _LATEST_SECONDS and not isinstance(moment, bool):
            return seconds if abs(seconds) < _LATEST_SECONDS else seconds / 1000
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"a time is seconds or milliseconds since 1970, or ISO 8601, not {brief(time)}"
    )


def _digest(id: Hashable) -> int:
    text = repr(id).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)
