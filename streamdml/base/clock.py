"""A stream's time, which follows the majority of its events, as some clocks are always wrong."""

import bisect
import math
from collections import deque
from typing import Any

from streamdml.base.storage import typed

_STEPS = 1000  # in a window. Times that are nearer than one step expire together.


class Clock:
    """The running median of the last `span` times."""

    def __init__(self, span: int) -> None:
        self.span = span
        self.times: deque[float] = deque()
        self._sorted: list[float] = []

    def __len__(self) -> int:
        return len(self.times)

    @property
    def now(self) -> float:
        return self._sorted[(len(self._sorted) - 1) // 2] if self._sorted else -math.inf

    def advance(self, time: float) -> float:
        """Count an event's time, and return the stream's."""
        bisect.insort(self._sorted, time)
        self.times.append(time)
        if len(self.times) > self.span:
            del self._sorted[bisect.bisect_left(self._sorted, self.times.popleft())]
        return self.now

    def restore(self, times: Any) -> None:
        self.times = deque(typed(times, list[float]))
        self._sorted = sorted(self.times)


class Window:
    """A count of the events that are over `seconds` old. Events are numbered from 0, as they come.

    An event's time is the median of the `span` around it. So a wrong date, early or late, changes
    neither its own wait nor any other. The price is a wait of half a span more. A window that
    `is_eager` believes each date until it has a whole span of them.
    """

    def __init__(self, seconds: float, span: int, is_eager: bool = False) -> None:
        self._seconds, self.clock, self._is_eager = seconds, Clock(span), is_eager
        self._marks: deque[tuple[float, int]] = deque()  # a time, and the events up to it
        self.expired = 0

    def advance(self, time: float, events: int) -> None:
        """Count the time of the newest of so many events."""
        now, marks = self.clock.advance(time), self._marks
        if self._is_eager and len(self.clock) < self.clock.span:
            now = time
        else:
            events -= len(self.clock) // 2
        while marks and marks[-1][0] >= now:  # The majority has gone back.
            marks.pop()
        if len(marks) > 1 and now - marks[-2][0] < self._seconds / _STEPS:
            marks.pop()
        marks.append((now, events))
        while marks[0][0] + self._seconds < now:
            self.expired = marks.popleft()[1]

    def to_json(self) -> list[Any]:
        return [list(self.clock.times), list(self._marks), self.expired]

    def restore(self, saved: Any) -> None:
        times, marks, self.expired = typed(saved, tuple[Any, list[tuple[float, int]], int])
        self._marks = deque(marks)
        self.clock.restore(times)
