"""A group's kept revisions and requests, in its state topic."""

import contextlib
from collections.abc import Iterator
from functools import cached_property

from streamdml.errors import InputError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import Deliver
from streamdml.kafka.group.state_topic import REVISIONS, StateTopic
from streamdml.stream.store import Store


class TopicStore(Store):
    """A state topic as a store. The publish marker lists the revisions, so a worker reads none."""

    def __init__(self, state: StateTopic, through: Deliver) -> None:
        self._state, self._through = state, through
        self.kept = {each[0]: each[1] for each in state.marker.kept or ()}  # pieces, by revision

    def __str__(self) -> str:
        return f"topic {self._state.name}"

    def read(self, name: str) -> bytes | None:
        return self._revisions.get(name) if name.startswith(REVISIONS) else self._state.value(name)

    def write(self, name: str, data: bytes) -> None:
        if name.startswith(REVISIONS):
            number = int(name.removeprefix(REVISIONS))
            self.kept[number] = self._state.put(self._through, name, data, self.kept.get(number))
        else:
            self._state.put(self._through, name, data)

    def delete(self, name: str) -> None:
        is_revision = name.startswith(REVISIONS)
        pieces = self.kept.pop(int(name.removeprefix(REVISIONS))) if is_revision else None
        self._state.put(self._through, name, b"", pieces)

    def revisions(self) -> list[int]:
        return sorted(self.kept)

    @cached_property
    def _revisions(self) -> dict[str, bytes]:
        return self._state.kept_revisions()


@contextlib.contextmanager
def opened_store(cluster: Cluster, topic: str) -> Iterator[TopicStore]:
    with cluster.for_one_command(), contextlib.closing(StateTopic(cluster, topic)) as state:
        if cluster.layouts([topic]):
            state.require_compacted()
            state.catch_up()
        if state.config is None:
            raise InputError(f"there is no group's state in a topic {topic}")
        yield TopicStore(state, cluster.deliver)
