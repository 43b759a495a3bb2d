"""Membership of a consumer group."""

import abc
import logging
import threading
import time
from collections.abc import Sequence
from typing import Any, ClassVar

from kafka import ConsumerRebalanceListener, errors
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

from streamdml.errors import StreamError
from streamdml.kafka.errors import Outage, Unavailable, attempting
from streamdml.kafka.internals import request_rejoin
from streamdml.kafka.plan import Plan

_log = logging.getLogger("streamdml")

_SESSION_MS = 10_000


class Member(ConsumerRebalanceListener, abc.ABC):  # type: ignore[misc]
    """A member of a consumer group.

    It reads nothing, and has a thread of its own, so slow learning never gets it evicted.

    It joins with an assignor named after its `identity`. A group's members must have an assignor in
    common, so the broker itself rejects everyone else.
    """

    _why_alone: ClassVar[str]

    def __init__(self, plan: Plan, topics: Sequence[str], identity: str) -> None:
        self._cluster, self._group, self._topics = plan.cluster, plan.group, topics
        self._identity = f"streamdml-{identity}"
        # Ranges give one member the partitions of one number, in every topic.
        self._assignor = (
            RangePartitionAssignor if plan.joins_topics else RoundRobinPartitionAssignor
        )
        self._session_ms = plan.cluster.options.get("session_timeout_ms", _SESSION_MS)
        self._joined, self._leaving = threading.Event(), threading.Event()
        self._failure: Exception | None = None
        self._rejected_at: float | None = None
        self._consumer: Any = None
        self._close_timeout_ms = 0
        self._thread = threading.Thread(target=self._run, name="streamdml-group", daemon=True)

    def is_held(self) -> bool:
        """Start to join, and tell whether that has worked. Raise if the group is another's."""
        if self._thread.ident is None:
            self._thread.start()
        joined = self._joined.wait(0.2)
        if self._failure is not None:
            raise self._failure
        return joined

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        self._rejected_at = None
        self._joined.set()

    def on_partitions_revoked(self, revoked: Any) -> None:
        # If new metadata alone has begun this join, and it outlasts one poll, kafka-python forgets
        # to finish it, and never sends another heartbeat.
        request_rejoin(self._consumer)

    @abc.abstractmethod
    def _options(self) -> dict[str, Any]:
        """Return its own options for the client."""

    @abc.abstractmethod
    def _keep_polling(self, outage: Outage) -> None:
        """Poll until it is time to leave the group."""

    def _run(self) -> None:
        outage = Outage(f"back in group {self._group}")
        while not (self._leaving.is_set() or self._failure):
            try:
                with attempting(f"use group {self._group}"):
                    self._join_and_poll(outage)
            except Unavailable as error:
                outage.report(str(error))
                outage.pause(self._leaving)
            except Exception as error:
                self._failure = error

    def _join_and_poll(self, outage: Outage) -> None:
        assignor = type("Own", (self._assignor,), {"name": self._identity})
        self._consumer = self._cluster.new_consumer(
            group_id=self._group,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=self._session_ms,
            heartbeat_interval_ms=min(self._session_ms // 5, 1000),
            **self._options(),
        )
        try:
            self._consumer.subscribe(self._topics, listener=self)
            # Or the first assignment is made before any partition is known.
            self._consumer.partitions_for_topic(self._topics[0])
            self._keep_polling(outage)
        except errors.InconsistentGroupProtocolError:
            self._wait_for_the_other()
        finally:
            self._consumer.close(timeout_ms=self._close_timeout_ms)

    def _wait_for_the_other(self) -> None:
        """Wait for the group's other consumer to go, and raise if it outlasts a session timeout.

        A member that has crashed keeps its place until its session runs out.
        """
        patience = self._session_ms / 1000 + 2
        self._joined.clear()
        if self._rejected_at is None:
            self._rejected_at = time.monotonic()
            _log.warning(
                "group %s has another consumer; waiting %.0f s in case that one has crashed",
                *(self._group, patience),
            )
        if time.monotonic() > self._rejected_at + patience:
            raise StreamError(
                f"group {self._group} is in use by another consumer, and {self._why_alone}: stop "
                "that one, or use another group"
            ) from None
        self._leaving.wait(1)
