"""The pin and the rollback that a user has asked of a group."""

from functools import partial

from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import deliver
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.group.topic_store import TopicStore
from streamdml.stream.history import PIN, ROLLBACK, Request, read_requests


class Requests:
    """The requests in a state topic, as of the last `follow`."""

    def __init__(self, cluster: Cluster, state: StateTopic) -> None:
        self._state, self._deliver = state, partial(deliver, cluster)
        self._read: list[bytes | None] = [None, None]
        self.pin: Request | None = None
        self.rollback: Request | None = None

    @property
    def rollback_token(self) -> str:
        return "" if self.rollback is None else self.rollback.token

    @property
    def tokens(self) -> str:
        return ("" if self.pin is None else f"{self.pin.token}/") + self.rollback_token

    def follow(self) -> None:
        if (values := [self._state.value(PIN), self._state.value(ROLLBACK)]) != self._read:
            self.pin, self.rollback = read_requests(TopicStore(self._state, self._deliver))
            self._read = values
