"""A topic of answers, each under the key of the record that asked for it."""

from typing import Any

from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import Deliver, Outgoing, arrivals, send
from streamdml.kafka.errors import attempting
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.loop import Sink

_MOST_WAITING = 50_000


class Answers(Sink):
    """The answers that are not known to have arrived. No checkpoint passes them.

    With no `topic` it keeps none.
    """

    def __init__(self, cluster: Cluster, topic: str | None) -> None:
        self._cluster, self._topic = cluster, topic
        self._waiting: list[Outgoing] = []
        self._sent: list[Any] = []  # the futures of the first of those

    def __len__(self) -> int:
        return len(self._waiting)

    def is_full(self) -> bool:
        return len(self._waiting) > _MOST_WAITING

    def add(self, record: Any, id: Any, answer: bytes) -> None:
        if self._topic is not None:
            own = None if id is None else str(id).encode(errors="replace")
            self._waiting.append(Outgoing(answer, own if record.key is None else record.key))

    def prepare(self) -> None:
        if self._topic is not None:
            self._cluster.ensure_topic(self._topic)

    def send(self) -> None:
        """Start to send those that are new, and let go of those that have arrived."""
        if self._topic is None or not self._waiting:
            return
        done = next(
            (n for n, each in enumerate(self._sent) if not each.succeeded()), len(self._sent)
        )
        del self._sent[:done], self._waiting[:done]
        with attempting(f"write to topic {self._topic}"):
            for each in self._waiting[len(self._sent) :]:
                self._sent.append(send(self._cluster.producer, self._topic, each))

    def close(self) -> None:
        """Have all that wait sent again, as the producer is about to be dropped."""
        self._sent = []

    def deliver(self, checkpoint: Checkpoint, through: Deliver | None = None) -> None:
        if through is not None and self._waiting:
            through(str(self._topic), self._waiting)
        elif self._waiting:
            self.send()
            with attempting(f"write to topic {self._topic}"):
                arrivals(self._sent)
        self._waiting, self._sent = [], []
