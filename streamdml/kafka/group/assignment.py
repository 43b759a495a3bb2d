"""The partitions that Kafka has assigned to this worker."""

from typing import Any, NamedTuple

from streamdml.kafka.errors import Outage
from streamdml.kafka.member import Member

_CLOSE_TIMEOUT_MS = 3_000


class Assignment(NamedTuple):
    """A worker's partitions in one generation of the group.

    Once the group has moved on from `generation`, the brokers refuse what is sent with it.
    """

    partitions: list[Any]
    generation: Any


class Assignee(Member):
    """A worker's membership of its group, with its current assignment."""

    _why_alone = "only workers with the same state topic can share it"
    assignment: Assignment | None = None

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.assignment = Assignment(sorted(assigned), self._consumer.group_metadata())
        super().on_partitions_assigned(assigned)

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._joined.clear()
        self.assignment = None
        super().on_partitions_revoked(revoked)

    def leave(self, *, reachable: bool) -> None:
        """Free the partitions at once, where the brokers can be reached."""
        self._close_timeout_ms = _CLOSE_TIMEOUT_MS if reachable else 0
        self._leaving.set()
        if self._thread.ident is not None and reachable:
            self._thread.join(2 * _CLOSE_TIMEOUT_MS / 1000)

    def _options(self) -> dict[str, Any]:
        return {"metadata_max_age_ms": 5_000}  # That is how new partitions are noticed.

    def _keep_polling(self, outage: Outage) -> None:
        while not self._leaving.is_set():
            self._consumer.poll(200)
            if self.assignment is not None:
                outage.end()
