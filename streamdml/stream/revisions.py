"""The choice of the metric to publish: the learner's, unless a user has asked for an older one."""

import logging

from streamdml.errors import FormatError, InputError, StreamError
from streamdml.metric import Metric
from streamdml.stream.checkpoint import Checkpoint, Rollback
from streamdml.stream.history import History, Request

_log = logging.getLogger("streamdml")


class RevisionSelector:
    """The consumer's side of the history: it follows pins and rollbacks, and keeps revisions."""

    def __init__(self, history: History, checkpoint: Checkpoint) -> None:
        self._history, self._checkpoint = history, checkpoint
        self._pin: Request | None = None
        self._rollback: Request | None = None

    @property
    def pinned(self) -> int:
        return 0 if self._pin is None else self._pin.revision

    def follow_requests(self) -> bool:
        """Read the pin and any rollback, and tell whether either is new.

        The checkpoint records a rollback, so that it is done once.
        """
        try:
            pin = self._history._request("pinned")
        except FormatError as error:  # To publish anything else would defy it.
            raise StreamError(f"{error}: pin again, or unpin") from None
        try:
            rollback = self._history._request("rollback")
        except FormatError as error:  # Most likely it was done long ago.
            _log.warning("%s; if that rollback has not happened yet, ask for it again", error)
            self._history._path_of("rollback").unlink(missing_ok=True)
            rollback = None
        has_changed = (pin and pin.token) != (self._pin and self._pin.token)
        if has_changed:
            _log.info(f"revision {pin.revision} is pinned" if pin else "the pin has ended")
        self._pin, self._rollback = pin, rollback
        if rollback is not None and rollback.token != self._checkpoint.rollback.token:
            self._roll_back(rollback)
            return True
        return has_changed

    def metric(self) -> Metric:
        request = self._in_force()
        return self._checkpoint.model.metric if request is None else request.metric

    def keep(self, revision: int, metric: bytes) -> None:
        request = self._in_force()
        self._history._keep_revision(
            revision, metric, self._checkpoint.summary().to_json(), request and request.revision
        )

    def _in_force(self) -> Request | None:
        is_fresh = self._checkpoint.rollback.events == self._checkpoint.counts.events
        return self._pin or (self._rollback if is_fresh else None)

    def _roll_back(self, request: Request) -> None:
        events: int | None = self._checkpoint.counts.events
        try:
            self._checkpoint.model.reset(request.metric)
            _log.info("rolled back to revision %d", request.revision)
        except InputError as error:
            _log.warning("cannot roll back to revision %d: %s", request.revision, error)
            events = None
        self._checkpoint.rollback = Rollback(request.token, events)
