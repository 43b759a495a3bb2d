"""Sending records, and knowing that they arrived."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

PATIENCE_SECONDS = 20


class Outgoing(NamedTuple):
    """A record to be sent."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()
    partition: int | None = None


Deliver = Callable[[str, Iterable[Outgoing]], list[Any]]


def send(producer: Any, topic: str, record: Outgoing) -> Any:
    """Send a record, and return its future. Check each, as `flush` only logs a failure."""
    return producer.send(topic, record.value, record.key, list(record.headers), record.partition)


def arrivals(futures: Iterable[Any], seconds: float = PATIENCE_SECONDS) -> list[Any]:
    deadline = time.monotonic() + seconds
    return [future.get(max(deadline - time.monotonic(), 0.1)) for future in futures]
