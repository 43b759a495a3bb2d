"""Putting a log of searches in order of time, as two exports joined end to end are not."""

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from streamdml.base.model.events import Click, Impression
from streamdml.base.storage import other_spelling
from streamdml.base.validation.times import checked_time
from streamdml.errors import InputError
from streamdml.stream.decoder import several

_HEAD, _FEWEST = 2000, 100  # impressions and clicks
_JITTER = 1800  # seconds


class InOrderOfTime:
    """Another source's records, sorted. No click comes before its impression, whatever its clock.

    That holds them all in RAM. So unless it is `always` to sort, it does so only if the first
    records have impressions and no click, or clicks alone, or times that mostly fall.
    """

    def __init__(self, source: Any, *, always: bool = True) -> None:
        self._source, self._always = source, always

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        records, head, events = iter(self._source), [], list[Impression | Click]()
        for numbered in () if self._always else records:
            head.append(numbered)
            if (event := self._event(numbered[1])) is not None:
                events.append(event)
            if len(events) >= _HEAD or len(head) >= 10 * _HEAD:
                break
        whole = itertools.chain(head, records)
        return iter(self._sorted(whole)) if self._always or _is_out_of_order(events) else whole

    def _event(self, record: Any) -> Impression | Click | None:
        with contextlib.suppress(InputError):
            events = several(self._source.decode(record))
            return next((each for each in events if isinstance(each, Impression | Click)), None)
        return None

    def _sorted(self, records: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        """A record with no time, such as an item, stays ahead of all that followed it."""
        rows, shown, latest = [], dict[Hashable, float](), -math.inf
        for numbered in records:
            event = self._event(numbered[1])
            time, clicked = _time_of(event), event.impression if type(event) is Click else None
            if event is not None:
                time = latest = latest if time is None else time
            if type(event) is Impression and event.id is not None:
                shown.setdefault(event.id, latest)
            rows.append((time, clicked, numbered))
        keys, earliest = [], math.inf
        for time, clicked, _ in reversed(rows):
            if clicked is not None:
                time = max(time or 0, shown.get(clicked, shown.get(other_spelling(clicked), 0)))
            earliest = earliest if time is None else min(earliest, time)
            keys.append((earliest if time is None else time, clicked is not None))
        order = sorted(range(len(rows)), key=keys[::-1].__getitem__)
        return [rows[number][2] for number in order]


def _time_of(event: Impression | Click | None) -> float | None:
    with contextlib.suppress(InputError):
        return None if event is None else checked_time(event.time)
    return None


def _is_out_of_order(events: list[Impression | Click]) -> bool:
    """Two exports show as one long run of each kind."""
    if len(times := [time for time in map(_time_of, events) if time is not None]) < _FEWEST:
        return False
    runs = len(list(itertools.groupby(events, type)))
    has_no_clicks = not any(type(each) is Impression and each.clicked for each in events)
    falls = sum(a > b + _JITTER for a, b in itertools.pairwise(times))
    first, middle, last = (np.median(part) for part in np.array_split(times, 3))
    is_falling = first > middle > last or 3 * falls > len(times)
    return bool(is_falling or (runs <= 2 and has_no_clicks))
