"""Being a consumer group's only member, and committing its offsets."""

import contextlib
import math
import time
from typing import Any

from kafka import OffsetAndMetadata, errors

from streamdml.errors import StreamError
from streamdml.kafka.errors import Outage, Unavailable
from streamdml.kafka.member import Member
from streamdml.kafka.plan import Plan

# Also when nothing has moved: only a commit tells a member that it was replaced.
_COMMIT_SECONDS = 3
# How long the last commit may wait for a rebalance to end.
_LEAVE_SECONDS = 10
_REJOINING = (
    errors.CommitFailedError,
    errors.IllegalGenerationError,
    errors.RebalanceInProgressError,
    errors.UnknownMemberIdError,
)


class Membership(Member):
    """A lone consumer's membership of its group.

    The state's `owner` is its static id, so a restart takes a crashed one's place at once.
    """

    _why_alone = "a state folder must own all partitions"

    def __init__(self, plan: Plan, owner: str) -> None:
        super().__init__(plan, plan.topics, owner)
        self._offsets: dict[Any, int] = {}
        self._leave_by = math.inf

    def commit(self, offsets: dict[Any, int]) -> None:
        """Hand over offsets, for lag monitors. They are never read back."""
        self._offsets = offsets

    def leave(self, *, reachable: bool) -> None:
        """Commit what is due and free the group, where the brokers can be reached."""
        self._leave_by = time.monotonic() + (_LEAVE_SECONDS if reachable else 0)
        self._leaving.set()
        if self._thread.ident is not None and reachable:
            self._thread.join(_LEAVE_SECONDS)
            if self._joined.is_set() and self._failure is None:
                with contextlib.suppress(Unavailable, StreamError):
                    self._cluster.remove_member(self._group, self._identity)

    def _options(self) -> dict[str, Any]:
        return {"group_instance_id": self._identity}

    def _keep_polling(self, outage: Outage) -> None:
        try:
            self._poll_and_commit(outage)
        except errors.FencedInstanceIdError:
            raise StreamError(
                f"a consumer with a copy of this state has taken over group {self._group}"
            ) from None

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
