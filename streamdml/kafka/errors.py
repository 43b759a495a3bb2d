"""Which faults are waited out, which end the run, and how each is put into words."""

import contextlib
import logging
import time
from collections.abc import Iterator
from threading import Event

from kafka import errors

from streamdml.errors import StreamError

_log = logging.getLogger("streamdml")

CODECS_HINT = 'install the codecs extra, as in pip install ".[codecs]"'
_REPEAT_SECONDS = 60


class Unavailable(Exception):
    """A transient fault, which is retried."""


@contextlib.contextmanager
def attempting(action: str) -> Iterator[None]:
    """Turn kafka-python's errors into `Unavailable` or `StreamError`."""
    try:
        yield
    except errors.UnsupportedCodecError as error:
        raise StreamError(f"cannot {action}: {error.args[0]}; {CODECS_HINT}") from error
    except (errors.RetriableError, errors.UnknownBrokerIdError) as error:
        raise Unavailable(f"cannot {action}: {describe(error)}") from error
    except errors.KafkaError as error:
        raise StreamError(f"cannot {action}: {describe(error)}") from error


def describe(error: BaseException) -> str:
    if isinstance(error, errors.AuthorizationError):
        return f"these credentials are not allowed to ({type(error).__name__})"
    if isinstance(error, errors.KafkaTimeoutError | errors.RequestTimedOutError):
        return "no answer in time"
    if isinstance(error, errors.NodeNotReadyError):
        return "the broker does not answer"
    if isinstance(error, errors.BrokerResponseError):
        said = (error.description or "the request failed").split(". ")[0].rstrip(".")
        return f"{said} ({type(error).__name__})"
    cause = error.args[0] if isinstance(error, errors.KafkaError) and error.args else error
    return describe(cause) if isinstance(cause, errors.KafkaError) and error.args else str(cause)


def absent(topics: list[str]) -> str:
    return f"there is no topic {' or '.join(topics)}"


class Outage:
    """A period of failures. It is logged when it starts, changes and ends, and once a minute."""

    def __init__(self, recovery: str = "carrying on") -> None:
        self._recovery = recovery
        self.problem: str | None = None
        self._began = self._logged = 0.0

    @property
    def seconds(self) -> float:
        return 0.0 if self.problem is None else time.monotonic() - self._began

    def report(self, problem: str) -> None:
        now = time.monotonic()
        if self.problem is None:
            self._began = now
        if problem != self.problem or now - self._logged > _REPEAT_SECONDS:
            _log.warning("%s; retrying", problem)
            self._logged = now
        self.problem = problem

    def end(self) -> None:
        if self.problem is not None:
            _log.info("%s after %.0f s", self._recovery, self.seconds)
            self.problem = None

    def pause(self, stop: Event) -> None:
        """Back off before a retry: the longer the outage, the longer the wait."""
        until = time.monotonic() + min(0.5 + self.seconds / 10, 5)
        # Not stop.wait: a signal handler that sets the event would need the lock that it holds.
        while time.monotonic() < until and not stop.is_set():
            time.sleep(0.05)
