"""The loop that a lone consumer and a group's worker have in common."""

import abc
import time
from threading import Event

from streamdml.kafka.status import Status
from streamdml.kafka.trouble import Outage, Unavailable

PROGRESS_SECONDS = 30


class RetryLoop(abc.ABC):
    """A loop of steps that waits out outages, and retries."""

    def __init__(self, status: Status) -> None:
        self.status = status
        self._outage = Outage()
        self._quiet_since = time.monotonic()

    def _run_steps(self, stop: Event) -> None:
        """Run steps until stopped or idle."""
        while not stop.is_set():
            try:
                if self._step():
                    return
            except Unavailable as error:
                self._recover(error)
                self.status.problem = str(error)
                self._outage.report(str(error))
                self._outage.pause(stop)
                self._quiet_since = time.monotonic()
            self.status.last_step = time.monotonic()

    @abc.abstractmethod
    def _step(self) -> bool:
        """Run one step, and tell whether everything has been idle for long enough."""

    @abc.abstractmethod
    def _recover(self, error: Unavailable) -> None:
        """Prepare for a retry, or raise if there is to be none."""
