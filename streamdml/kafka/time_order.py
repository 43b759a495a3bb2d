"""Merging partitions by their records' timestamps, which a backlog's fetches do not follow."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any

_ENOUGH = 50  # records of a partition. With fewer, one wrong clock could hold up all after it.
_PATIENCE = 2.0  # seconds for a partition's fetch, as its leader may be down


class TimeOrder:
    """Fetched records, which wait for those of the partitions that are `behind`.

    Each partition keeps its own order. One whose records do not come is passed over until they do.
    """

    def __init__(self) -> None:
        self.held: dict[Any, list[Any]] = {}
        self.is_blocked = False
        self._blocked_at, self._stalled = 0.0, set[Any]()

    def full(self) -> list[Any]:
        return [part for part, records in self.held.items() if len(records) >= _ENOUGH]

    def add(self, polled: Mapping[Any, list[Any]]) -> None:
        self._stalled.difference_update(polled)
        for part, records in polled.items():
            self.held.setdefault(part, []).extend(records)

    def ready(self, behind: set[Any], paused: Collection[Any], most: int | None) -> list[Any]:
        """Return, in order, the records that none which is yet to be fetched should precede."""
        behind = behind.difference(paused, self._stalled)
        if not self.is_blocked:
            self._blocked_at = time.monotonic()
        self.is_blocked = bool(self.held and (awaited := behind.difference(self.held)))
        if self.is_blocked:
            if time.monotonic() > self._blocked_at + _PATIENCE:
                self._stalled |= awaited
            return []
        until = min(
            (self.held[p][-1].timestamp for p in behind & self.held.keys()), default=math.inf
        )
        runs = [_up_to(records, until) for p, records in self.held.items() if p not in paused]
        return list(islice(heapq.merge(*runs, key=attrgetter("timestamp")), most))

    def remove(self, records: list[Any]) -> dict[Any, Any]:
        """Let go of records that were ready. Return the last of each partition."""
        counts, lasts = Counter(map(itemgetter(0, 1), records)), {}
        for part, own in list(self.held.items()):
            if count := counts[part]:
                lasts[part], self.held[part] = own[count - 1], own[count:]
                if count == len(own):
                    del self.held[part]
        return lasts


def _up_to(records: list[Any], until: float) -> list[Any]:
    """Return the records up to the last that is no later than this."""
    places = reversed(range(len(records)))
    return records[: next((at + 1 for at in places if records[at].timestamp <= until), 0)]
