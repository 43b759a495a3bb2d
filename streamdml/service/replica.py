"""Events that are written to a Kafka topic, which every replica follows."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from streamdml.base.model.events import Label, Labeled, Predict, kind_of
from streamdml.base.model.protocol import Model, Predictor
from streamdml.errors import InputError, StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import Outgoing, arrivals, send
from streamdml.kafka.errors import Unavailable, attempting
from streamdml.kafka.lone import Consumer
from streamdml.kafka.producer import end_compaction
from streamdml.service.ingest import Ingester, Results
from streamdml.stream.codec import decode_event, encode_event, partition_key
from streamdml.stream.decoder import OWN_PREDICT, Decoder, several
from streamdml.stream.label_join import encoded_answer

_PATIENCE_SECONDS = 5
_FRAMING_BYTES = 512


class TopicIngester(Ingester):
    """A writer of one topic, beside the `follower` that learns from it."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        decoder: Decoder,
        model: Model,
        follower: Consumer,
    ) -> None:
        """`cluster` is its own, as the follower closes its clients at will."""
        super().__init__()
        self._cluster, self._topic, self._decoder, self._model = cluster, topic, decoder, model
        takes = model.traits.takes
        self._takes = {*takes, *((Predict, Label) if Labeled in takes else ())}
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

    def _take(self, records: list[bytes]) -> Results:
        with self._connected():
            results, outgoing = Results(), []
            for place, record in enumerate(records):
                try:
                    answer = None
                    if record.startswith(OWN_PREDICT):
                        record, answer = self._answered(record)
                    outgoing += self._outgoing(record)
                    results |= {place: answer} if answer else {}
                except InputError as error:
                    results[place] = str(error)
            producer = self._cluster.producer
            arrivals([send(producer, self._topic, each) for each in outgoing], _PATIENCE_SECONDS)
        return results

    def _answered(self, record: bytes) -> tuple[bytes, bytes]:
        """Answer a row. Return it with that prediction, which all replicas will score."""
        event = cast(Predict, decode_event(record))
        answer = cast(Predictor, self._model).answer(event.x)
        given = encode_event(
            {"prediction": [] if answer["prediction"] is None else answer["prediction"]}
        )
        return b"%s,%s" % (record[:-1], given[1:]), encoded_answer(event.id, answer)

    def _outgoing(self, record: bytes) -> list[Outgoing]:
        """Return the record as it came, under its event's key, or nothing if it is passed over."""
        events = several(self._decoder.decode(record))
        for event in events:
            if type(event) not in self._takes:
                name = "this learner" if Label in self._takes else "a ranker"
                raise InputError(f"{name} cannot learn from {kind_of(event)} events")
            if type(event) is Label:  # Whoever sent it would not hear of a refusal later.
                cast(Predictor, self._model).checked_target(event.y)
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
