"""Reading the committed records of one partition."""

import time
from collections.abc import Iterator
from typing import Any

from kafka import TopicPartition

from streamdml.kafka.cluster import Cluster
from streamdml.kafka.errors import Unavailable, attempting

_ASK_MS = 10_000
_PATIENCE_SECONDS = 8
_FIXED = {
    "isolation_level": "read_committed",
    "auto_offset_reset": "earliest",
    "fetch_min_bytes": 1,
    "fetch_max_wait_ms": 100,
    "max_partition_fetch_bytes": 8 << 20,
}


class Log:
    """A reader of a topic's committed records, one partition at a time."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._consumer: Any = None
        self._place: tuple[int, int] | None = None
        self.position = 0

    def read(self, partition: int, start: int, end: int | None) -> Iterator[Any]:
        """Yield the records from `start`, and keep `position` after the last.

        With an `end`, wait until each transaction that began before it is committed or aborted.
        Without, stop at the first that is still open.
        """
        part, self.position = TopicPartition(self._topic, partition), start
        with attempting(f"read {self._topic}"):
            consumer = self._consumer = self._consumer or self._cluster.new_consumer(_FIXED)
            if self._place != (partition, start):
                consumer.assign([part])
                consumer.seek(part, start)
            self._place = None
            end = consumer.end_offsets([part], _ASK_MS)[part] if end is None else end
            moved_at = time.monotonic()
            while self.position < end:
                yield from consumer.poll(10).get(part, ())
                if (position := consumer.position(part, _ASK_MS) or 0) > self.position:
                    self.position, moved_at = position, time.monotonic()
                elif time.monotonic() > moved_at + _PATIENCE_SECONDS:
                    raise Unavailable(
                        f"topic {self._topic} has an open transaction, as a worker that was "
                        "killed or paused leaves until it times out"
                    )
            self._place = partition, self.position

    def close(self) -> None:
        consumer, self._consumer, self._place = self._consumer, None, None
        if consumer is not None:
            consumer.close(timeout_ms=0)
