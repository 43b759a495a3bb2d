"""Writing events to a topic."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from kafka import errors

from streamdml.base.model.events import Item
from streamdml.errors import InputError, StreamError, brief
from streamdml.kafka.cluster import COMPACTED, Cluster
from streamdml.kafka.delivery import Outgoing, send
from streamdml.kafka.errors import Outage, Unavailable, attempting
from streamdml.kafka.settings import Brokers, Options, checked_topic
from streamdml.stream.codec import decode_event, encode_event, partition_key

_log = logging.getLogger("streamdml")

_CHANGE_SECONDS = 1  # for a topic's new settings to reach its brokers
_PATIENCE_SECONDS = 60
_NOTICE_SECONDS = 5
_MOST_UNSENT_BYTES = 8 << 20
_FRAMING_BYTES = 512  # also about what a record's future takes in RAM


def produce(
    events: Iterable[Mapping[str, Any]],
    *,
    brokers: Brokers,
    topic: str,
    compression: str | None = None,
    kafka_options: Options | None = None,
) -> int:
    """Write events to a topic, and return how many, once all have arrived.

    A missing topic is made. It is compacted for as long as it gets only items.

    An event is a dict such as `{"type": "pair", "a": a, "b": b, "similar": True}`. Points may be
    NumPy arrays, and those of float32 travel as such. An event that is malformed raises
    `InputError`, with those before it delivered.

    `brokers` is `"host:port"`, or several. `compression` is "gzip", "lz4", "snappy" or "zstd".
    `kafka_options` are kafka-python's.
    """
    if isinstance(events, Mapping | str | bytes):
        raise InputError(f"events must be an iterable of dicts, not {brief(events)}")
    with EventWriter(brokers, topic, compression, kafka_options) as writer:
        for number, event in enumerate(events):
            try:
                writer.write(encode_event(event))
            except InputError as error:
                raise InputError(f"event {number}: {error} (those before it were sent)") from None
    return writer.delivered


def end_compaction(cluster: Cluster, topic: str, is_new: bool = False) -> None:
    """Make a topic that has had only items fit for events. Unless it `is_new`, it keeps them all.

    Compaction would replace an impression by its click, as they have the same key.
    """
    if "compact" in cluster.topic_settings(topic).get("cleanup.policy", ""):
        settings = {"cleanup.policy": "delete"} | ({} if is_new else {"retention.ms": "-1"})
        cluster.change_topic(topic, settings)
        _log.warning("topic %s has more than items, so it now has %s", topic, settings)
        time.sleep(_CHANGE_SECONDS)


class EventWriter:
    """A writer that sends events in the background, and blocks when too many are unsent."""

    def __init__(
        self, brokers: Brokers, topic: str, compression: str | None, options: Options | None
    ) -> None:
        self.delivered = 0
        self._topic = checked_topic(topic)
        chosen = {} if compression is None else {"compression_type": compression}
        self._cluster = Cluster(brokers, {**(options or {}), **chosen})
        self._room: int | None = None
        self._has_only_items = self._is_own = False
        self._unsent: deque[tuple[Any, int]] = deque()
        self._unsent_bytes = 0
        self._outage, self._settle_at = Outage(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with contextlib.closing(self._cluster):
            if kind is None or not issubclass(kind, StreamError | KeyboardInterrupt):
                self._settle(0)

    def write(self, data: bytes) -> None:
        """Send one event's JSON, unless it is malformed or larger than the topic takes."""
        event, size = decode_event(data), len(data) + _FRAMING_BYTES
        is_item = type(event) is Item
        if self._room is None or (self._has_only_items and not is_item):
            self._room, self._has_only_items = self._connect(is_item), is_item
        if size > self._room:
            raise InputError(
                f"{len(data):,} bytes are more than topic {self._topic} takes "
                f"(its max.message.bytes is {self._room:,})"
            )
        record = Outgoing(data, partition_key(event))
        with self._writing():
            self._unsent.append((send(self._cluster.producer, self._topic, record), size))
        self._unsent_bytes += size
        if time.monotonic() > self._settle_at:  # Or a slow source would hide an outage.
            self._settle(0)
            self._settle_at = time.monotonic() + _NOTICE_SECONDS
        elif self._unsent_bytes > _MOST_UNSENT_BYTES:
            self._settle(_MOST_UNSENT_BYTES // 2)

    def _connect(self, is_item: bool) -> int:
        """Connect, and return the size of the largest record that the topic takes."""
        while True:
            try:
                self._is_own |= not self._cluster.layouts([self._topic])
                self._cluster.ensure_topic(self._topic, -1, [COMPACTED if is_item else {}, {}])
                if not is_item:
                    end_compaction(self._cluster, self._topic, self._is_own)
                settings = self._cluster.topic_settings(self._topic)
                with attempting(f"write to topic {self._topic}"):
                    self._cluster.producer.partitions_for(self._topic)
            except Unavailable as error:
                if self._outage.seconds > _PATIENCE_SECONDS:
                    raise StreamError(f"{error}; nothing was sent") from error
                self._cluster.close()
                self._outage.report(str(error))
                self._outage.pause(threading.Event())
            else:
                self._outage.end()
                return int(settings.get("max.message.bytes", 1 << 30))

    def _settle(self, bytes_left: int) -> None:
        """Wait until no more than `bytes_left` are unconfirmed.

        The producer retries by itself, with no duplicates, until `delivery_timeout_ms`.
        """
        with self._writing():
            while self._unsent_bytes > bytes_left:
                future, size = self._unsent.popleft()
                self._await(future)
                self._unsent_bytes -= size
                self.delivered += 1

    def _await(self, future: Any) -> None:
        while not future.is_done:
            with contextlib.suppress(errors.KafkaError):
                future.get(_NOTICE_SECONDS)
            if not future.is_done:
                self._outage.report(f"Kafka at {self._cluster} does not confirm what was sent")
        future.get()
        self._outage.end()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with attempting(f"write to topic {self._topic}"):
                yield
        except (Unavailable, StreamError) as error:
            arrived = f"the first {self.delivered:,} events arrived, and some later ones may have"
            raise StreamError(f"{error}; {arrived}") from error
