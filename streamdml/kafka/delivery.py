"""Sending records, and knowing that they arrived."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from streamdml.kafka.cluster import Cluster
from streamdml.kafka.trouble import attempting

_PATIENCE_SECONDS = 20


class Outgoing(NamedTuple):
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()


def send(cluster: Cluster, topic: str, record: Outgoing) -> Any:
    """Return a future. The producer's `flush` only logs a failure, so each must be checked."""
    return cluster.producer.send(topic, record.value, record.key, list(record.headers))


def deliver(cluster: Cluster, topic: str, records: Iterable[Outgoing]) -> list[Any]:
    """Return where each record is, once the brokers have all. After an error, they may have any."""
    with attempting(f"write to topic {topic}"):
        futures = [send(cluster, topic, record) for record in records]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        return [future.get(max(deadline - time.monotonic(), 0.1)) for future in futures]
