"""Events that are written to a Kafka topic, which every replica follows."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial

from streamdml.base.model.events import Event, kind_of
from streamdml.errors import InputError, StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import Outgoing, arrivals, send
from streamdml.kafka.errors import Unavailable, attempting
from streamdml.kafka.lone import Consumer
from streamdml.kafka.producer import end_compaction
from streamdml.service.ingest import Ingester, Refusals
from streamdml.stream.codec import partition_key
from streamdml.stream.decoder import Decoder, several

_PATIENCE_SECONDS = 5
_FRAMING_BYTES = 512


class TopicIngester(Ingester):
    """A writer of one topic, beside the `follower` that learns from it."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        decoder: Decoder,
        takes: Collection[type[Event]],
        follower: Consumer,
    ) -> None:
        """`cluster` is its own, as the follower closes its clients at will."""
        super().__init__()
        self._cluster, self._topic, self._decoder, self._takes = cluster, topic, decoder, takes
        self._follower, self.status = follower, follower.status
        self._room = 0  # in a record, or 0 until it has connected
        self._was_ready = False

    @property
    def is_ready(self) -> bool:
        """With no broker it is as ready as it can be."""
        self._was_ready |= self._follower.has_caught_up
        return self._was_ready or self._follower.outage.problem is not None

    def _threads(self) -> list[Callable[[], object]]:
        return [self._write, partial(self._follower.run, self._ending)]

    def _write(self) -> None:
        connect_at = 0.0
        with contextlib.closing(self._cluster):
            while self._answer_next():
                # Connect ahead of the first event, which also makes the topic.
                if not self._room and time.monotonic() >= connect_at:
                    with contextlib.suppress(Unavailable), self._connected():
                        self._cluster.producer.partitions_for(self._topic)
                    connect_at = time.monotonic() + _PATIENCE_SECONDS

    def _take(self, records: list[bytes]) -> Refusals:
        with self._connected():
            refusals, outgoing = Refusals(), []
            for place, record in enumerate(records):
                try:
                    outgoing += self._outgoing(record)
                except InputError as error:
                    refusals[place] = str(error)
            producer = self._cluster.producer
            arrivals([send(producer, self._topic, each) for each in outgoing], _PATIENCE_SECONDS)
        return refusals

    def _outgoing(self, record: bytes) -> list[Outgoing]:
        """Return the record as it came, under its event's key, or nothing if it is passed over."""
        events = several(self._decoder.decode(record))
        for event in events:
            if type(event) not in self._takes:
                raise InputError(f"a ranker cannot learn from {kind_of(event)} events")
        if len(record) + _FRAMING_BYTES > self._room:
            raise InputError(f"{len(record):,} bytes are more than topic {self._topic} takes")
        return [Outgoing(record, partition_key(event)) for event in events[:1]]

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        cluster, topic = self._cluster, self._topic
        try:
            if not self._room:
                cluster.ensure_topic(topic)
                end_compaction(cluster, topic)
                self._room = int(cluster.topic_settings(topic).get("max.message.bytes", 1 << 20))
            with attempting(f"write to topic {topic}"):
                yield
        except (Unavailable, StreamError) as error:
            self._room = 0
            cluster.close()  # What is unsent must not arrive long after its request has failed.
            raise Unavailable(str(error)) from error
