"""What a lone consumer and a group's worker have in common: taking turns through outages."""

import abc
import time
from threading import Event

from streamdml.kafka.status import Status
from streamdml.kafka.trouble import Outage, Unavailable

PROGRESS_SECONDS = 30


class RetryLoop(abc.ABC):
    def __init__(self, status: Status) -> None:
        self.status = status
        self._outage = Outage()
        self._quiet_since = time.monotonic()

    def _run_steps(self, stop: Event) -> None:
        """Return once stopped or idle."""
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
        """Do the next thing, and tell whether all has been idle for long enough."""

    @abc.abstractmethod
    def _recover(self, error: Unavailable) -> None:
        """Make ready for another try, or raise if there is to be none."""
