"""The loop that a lone consumer and a group's worker have in common."""

import abc
import functools
import logging
import time
from collections.abc import Collection
from threading import Event

from streamdml.base.model.counts import Counts
from streamdml.base.model.report import RunSummary
from streamdml.kafka.errors import Outage, Unavailable
from streamdml.kafka.status import Status
from streamdml.stream.recent import RecentRejections, failure

_log = logging.getLogger("streamdml")

_PROGRESS_SECONDS = 30


class RetryLoop(abc.ABC):
    """A loop of steps that waits out outages, and retries."""

    def __init__(self, status: Status) -> None:
        self.status = status
        self.outage = Outage()
        self._quiet_since = self._report_at = time.monotonic()
        self._warn_once = functools.cache(_log.warning)
        self._failure: str | None = None
        self._has_warned = False

    def _note_health(self, sources: Collection[RecentRejections]) -> None:
        """Find whether most recent records were rejected, and warn of what the model reports."""
        self._failure = failure(sources)
        is_own = self._failure is not None and any(each.has_read for each in sources)
        if is_own and not self._has_warned:
            _log.warning("%s", self._failure)
        self._has_warned = is_own
        self.status.problem = self.outage.problem or self._failure
        if not self.status.lag and (warning := self.status.report.warning):
            self._warn_once(warning)

    def _log_progress(self, summary: RunSummary, before: str = "", after: str = "") -> None:
        if time.monotonic() >= self._report_at and summary.totals.events:
            self._report_at = time.monotonic() + _PROGRESS_SECONDS
            _log.info("%s%s%s", before, summary.in_words(), after)

    def is_junk(self, counts: Counts) -> bool:
        """Tell whether the metric is from a few records among many that are still rejected."""
        return self._failure is not None and counts.rejected > counts.events

    def _run_steps(self, stop: Event) -> None:
        """Run steps until stopped or idle."""
        while not stop.is_set():
            try:
                if self._step():
                    return
            except Unavailable as error:
                self._recover(error)
                self.status.problem = str(error)
                self.outage.report(str(error))
                self.outage.pause(stop)
                self._quiet_since = time.monotonic()
            self.status.last_step = time.monotonic()

    @abc.abstractmethod
    def _step(self) -> bool:
        """Run one step, and tell whether everything has been idle for long enough."""

    @abc.abstractmethod
    def _recover(self, error: Unavailable) -> None:
        """Prepare for a retry, or raise if there is to be none."""
