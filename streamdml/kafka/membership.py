"""Being a consumer group's only member, and committing its offsets."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, errors
from kafka.coordinator.assignors.range import RangePartitionAssignor

from streamdml.errors import StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.trouble import Outage, Unavailable, attempting

_log = logging.getLogger("streamdml")

_SESSION_MS = 10_000
# Also when nothing has moved: only a commit tells a member that it was replaced.
_COMMIT_SECONDS = 3
# How long the last commit may wait for a rebalance to end.
_PARTING_SECONDS = 10
_REJOINING = (
    errors.CommitFailedError,
    errors.IllegalGenerationError,
    errors.RebalanceInProgressError,
    errors.UnknownMemberIdError,
)


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """It reads nothing, and has a thread of its own, so slow learning never costs it its place.

    It joins with an assignor named after the state's `owner`. A group's members must have an
    assignor in common, so the broker itself turns everyone else away. `owner` is also its static
    member id, so that a restart takes a crashed process's place at once.
    """

    def __init__(self, cluster: Cluster, group: str, topics: Sequence[str], owner: str) -> None:
        self._cluster, self._group, self._topics = cluster, group, topics
        self._identity = f"streamdml-{owner}"
        self._session_ms = cluster.options.get("session_timeout_ms", _SESSION_MS)
        self._offsets: dict[Any, int] = {}
        self._joined, self._leaving = threading.Event(), threading.Event()
        self._leave_by = math.inf
        self._failure: Exception | None = None
        self._turned_away: float | None = None
        self._consumer: Any = None
        self._thread = threading.Thread(target=self._run, name="streamdml-group", daemon=True)

    def is_held(self) -> bool:
        """Start to join, and tell whether that has worked. Raise if the group is another's."""
        if self._thread.ident is None:
            self._thread.start()
        joined = self._joined.wait(0.2)
        if self._failure is not None:
            raise self._failure
        return joined

    def commit(self, offsets: dict[Any, int]) -> None:
        """Hand over offsets, for lag monitors. They are never read back."""
        self._offsets = offsets

    def leave(self, *, reachable: bool) -> None:
        """Commit what is due and free the group, where the brokers can be reached."""
        self._leave_by = time.monotonic() + (_PARTING_SECONDS if reachable else 0)
        self._leaving.set()
        if self._thread.ident is not None and reachable:
            self._thread.join(_PARTING_SECONDS)
            if self._joined.is_set() and self._failure is None:
                with contextlib.suppress(Unavailable, StreamError):
                    self._cluster.remove_member(self._group, self._identity)

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        self._turned_away = None
        self._joined.set()

    def on_partitions_revoked(self, revoked: Any) -> None:
        pass

    def _run(self) -> None:
        outage = Outage(f"back in group {self._group}")
        while not (self._leaving.is_set() or self._failure):
            try:
                with attempting(f"use group {self._group}"):
                    self._stay(outage)
            except Unavailable as error:
                outage.report(str(error))
                outage.pause(self._leaving)
            except Exception as error:
                self._failure = error

    def _stay(self, outage: Outage) -> None:
        assignor = type("Sole", (RangePartitionAssignor,), {"name": self._identity})
        self._consumer = self._cluster.new_consumer(
            group_id=self._group,
            group_instance_id=self._identity,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=self._session_ms,
            heartbeat_interval_ms=self._session_ms // 5,
        )
        try:
            self._consumer.subscribe(self._topics, listener=self)
            self._poll_and_commit(outage)
        except errors.InconsistentGroupProtocolError:
            self._wait_for_the_other()
        except errors.FencedInstanceIdError:
            raise StreamError(
                f"a consumer with a copy of this state has taken over group {self._group}"
            ) from None
        finally:
            self._consumer.close(timeout_ms=0)

    def _poll_and_commit(self, outage: Outage) -> None:
        committed: dict[Any, int] = {}
        due = 0.0
        while time.monotonic() < self._leave_by:
            self._consumer.poll(200)
            leaving = self._leaving.is_set()
            offsets = self._offsets
            if offsets and (offsets != committed or time.monotonic() > due):
                with contextlib.suppress(*_REJOINING):
                    marks = {part: OffsetAndMetadata(offset) for part, offset in offsets.items()}
                    self._consumer.commit(marks, timeout_ms=5_000)
                    committed, due = offsets, time.monotonic() + _COMMIT_SECONDS
                    outage.end()
            if leaving and offsets == committed:
                return

    def _wait_for_the_other(self) -> None:
        """A member that has crashed keeps its place until its session runs out."""
        patience = self._session_ms / 1000 + 2
        self._joined.clear()
        if self._turned_away is None:
            self._turned_away = time.monotonic()
            _log.warning(
                "group %s has another consumer; waiting %.0f s in case that one has crashed",
                *(self._group, patience),
            )
        if time.monotonic() > self._turned_away + patience:
            raise StreamError(
                f"group {self._group} is in use by another consumer, and a state folder must own "
                "all partitions: stop that one, or use another group"
            ) from None
        self._leaving.wait(1)
