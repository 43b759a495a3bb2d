"""The choice of the metric to publish: the learner's, unless a user has asked for an older one."""

import logging

from streamdml.base.metric import Metric
from streamdml.errors import InputError
from streamdml.stream.checkpoint import Checkpoint, Rollback
from streamdml.stream.history import Request, Requests, keep_revision, read_requests
from streamdml.stream.loop import Sink
from streamdml.stream.store import Store

_log = logging.getLogger("streamdml")


class RevisionSelector(Sink):
    """The consumer's side of the history: it follows pins and rollbacks, and keeps revisions."""

    def __init__(self, store: Store, checkpoint: Checkpoint) -> None:
        self._store, self._checkpoint = store, checkpoint
        self._requests = Requests()

    @property
    def pinned(self) -> int:
        return self._requests.pinned

    def review(self) -> bool:
        """Read the pin and any rollback, and tell whether either is new.

        The checkpoint records a rollback, so that it is done once.
        """
        earlier, self._requests = self._requests, read_requests(self._store)
        pin, rollback = self._requests
        if has_changed := pin != earlier.pin:
            _log.info(f"revision {pin.revision} is pinned" if pin else "the pin has ended")
        if rollback is not None and rollback.token != self._checkpoint.rollback.token:
            roll_back(self._checkpoint, rollback)
            return True
        return has_changed

    def metric(self) -> Metric:
        request = self._in_force()
        return self._checkpoint.model.metric if request is None else request.metric

    def keep(self, revision: int, metric: bytes) -> None:
        request, scores = self._in_force(), self._checkpoint.summary().to_json()
        keep_revision(self._store, revision, metric, scores, request and request.revision)

    def _in_force(self) -> Request | None:
        is_fresh = self._checkpoint.rollback.events == self._checkpoint.counts.events
        return self._requests.pin or (self._requests.rollback if is_fresh else None)


def roll_back(checkpoint: Checkpoint, request: Request) -> None:
    events: int | None = checkpoint.counts.events
    try:
        checkpoint.model.roll_back_to(request.metric)
        _log.info("rolled back to revision %d", request.revision)
    except InputError as error:
        _log.warning("cannot roll back to revision %d: %s", request.revision, error)
        events = None
    checkpoint.rollback = Rollback(request.token, events)
