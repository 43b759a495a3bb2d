"""Requests to forget a row, as they pass between partitions."""

import heapq
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import id_digest, key_digest
from streamdml.base.storage.saved import Array, Saved

MOST_REQUESTS = 10_000


class Stamp(NamedTuple):
    """A Kafka record's timestamp, and a digest of its topic and partition."""

    time: int
    source: int

    @classmethod
    def of(cls, position: Any) -> Self | None:
        """Return a record's stamp. A line of a file has none, and needs none."""
        if (time := getattr(position, "timestamp", None)) is None:
            return None
        return cls(time, key_digest((position.topic, position.partition)))


class ForgetRequests(Saved):
    """The latest requests to forget, each a stamp by its id's digest.

    Partitions are read in no common order, so a request may be read before the row that it means.
    """

    saved = {"table": Array(None, 3, dtype=np.int64)}

    def __init__(self, table: NDArray[np.int64] | None = None) -> None:
        self.stamps: dict[int, Stamp] = {}
        if table is not None:
            self.table = table

    @property
    def table(self) -> NDArray[np.int64]:
        return np.array([(id, *stamp) for id, stamp in self.stamps.items()], np.int64).reshape(
            -1, 3
        )

    @table.setter
    def table(self, rows: NDArray[np.int64]) -> None:
        self.stamps = {id: Stamp(time, source) for id, time, source in rows.tolist()}

    def add(self, stamps: Mapping[int, Stamp]) -> None:
        self.stamps.update(stamps)
        if (surplus := len(self.stamps) - MOST_REQUESTS) > 0:
            for _, id in heapq.nsmallest(
                surplus, zip(self.stamps.values(), self.stamps, strict=True)
            ):
                del self.stamps[id]

    def news_in(self, other: Self) -> dict[int, Stamp]:
        """Return the requests of `other` that are later than its own, and that it has room for."""
        own = self.stamps
        oldest = min(own.values()) if len(own) >= MOST_REQUESTS else ()
        return {id: stamp for id, stamp in other.stamps.items() if stamp > own.get(id, oldest)}

    def covers(self, id: Hashable, position: Any) -> bool:
        """Tell whether a request from another partition was written no earlier than this row."""
        request = self.stamps.get(id_digest(id))
        row = request and Stamp.of(position)
        return bool(request and row and row.source != request.source and row.time <= request.time)
