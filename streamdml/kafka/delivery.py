"""Sending records, and knowing that they arrived."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from streamdml.kafka.cluster import Cluster
from streamdml.kafka.trouble import attempting

PATIENCE_SECONDS = 20


class Outgoing(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()
    partition: int | None = None


Deliver = Callable[[str, Iterable[Outgoing]], list[Any]]


def send(producer: Any, topic: str, record: Outgoing) -> Any:
    """Return a future. The producer's `flush` only logs a failure, so each must be checked."""
    return producer.send(topic, record.value, record.key, list(record.headers), record.partition)


def arrivals(futures: Iterable[Any]) -> list[Any]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    return [future.get(max(deadline - time.monotonic(), 0.1)) for future in futures]


def deliver(cluster: Cluster, topic: str, records: Iterable[Outgoing]) -> list[Any]:
    """Return where each record is, once the brokers have all. After an error, they may have any."""
    with attempting(f"write to topic {topic}"):
        return arrivals([send(cluster.producer, topic, record) for record in records])
