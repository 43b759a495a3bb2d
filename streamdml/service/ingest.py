"""Taking in events, on one thread that is apart from those that answer."""

import abc
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from streamdml.kafka.errors import Unavailable
from streamdml.kafka.status import Status

_MOST_WAITING_BYTES = 64 << 20
_POLL_SECONDS = 0.1

# By a record's place in its request: why it was refused, or the JSON of its answer.
Results = dict[int, str | bytes]


class Request(NamedTuple):
    """The records of one request, and where its answer goes."""

    records: Sequence[bytes]
    answer: "Future[Results]"


class Ingester(abc.ABC):
    """A queue of requests. All that wait are made durable together, so they share one sync."""

    status: Status

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._waiting, self._lock = 0, threading.Lock()
        self._ending = threading.Event()
        self._failure: BaseException | None = None

    @property
    def is_ready(self) -> bool:
        """Whether the model has learned all that it could, since the start."""
        return True

    def submit(self, records: Sequence[bytes]) -> "Future[Results]":
        """Queue some records. The result comes once the good ones are safe, or is `Unavailable`."""
        request, size = Request(records, Future()), sum(map(len, records))
        with self._lock:
            if self._failure is not None or self._waiting + size > _MOST_WAITING_BYTES:
                raise Unavailable("events come faster than they can be stored")
            self._waiting += size
            self._queue.put(request)
        return request.answer

    @contextlib.contextmanager
    def running(self, on_failure: Callable[[], None]) -> Iterator[None]:
        """Run its threads. If one fails, call `on_failure`, and raise its error at the end."""

        def guarded(work: Callable[[], object]) -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or error
                on_failure()

        threads = [threading.Thread(target=guarded, args=[work]) for work in self._threads()]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._ending.set()
            for thread in threads:
                thread.join()
        if self._failure is not None:
            raise self._failure

    @abc.abstractmethod
    def _threads(self) -> list[Callable[[], object]]:
        """Return the work of each thread. One calls `_answer_next` until that returns False."""

    @abc.abstractmethod
    def _take(self, records: list[bytes]) -> Results:
        """Make the good records durable, or raise `Unavailable`."""

    def _answer_next(self) -> bool:
        """Answer the requests that come within a moment, and tell whether more may come."""
        if requests := self._next_requests():
            self._answer(requests)
        return not (self._ending.is_set() and self._queue.empty())

    def _next_requests(self) -> list[Request]:
        try:
            requests = [self._queue.get(timeout=_POLL_SECONDS)]
        except queue.Empty:
            return []
        requests += [self._queue.get() for _ in range(self._queue.qsize())]
        with self._lock:
            self._waiting -= sum(len(record) for each in requests for record in each.records)
        return [each for each in requests if each.answer.set_running_or_notify_cancel()]

    def _answer(self, requests: list[Request]) -> None:
        try:
            results = self._take([record for each in requests for record in each.records])
        except BaseException as error:
            is_passing = isinstance(error, Unavailable)
            for each in requests:
                each.answer.set_exception(error if is_passing else Unavailable("it is stopping"))
            if is_passing:
                return
            raise
        first = 0
        for records, answer in requests:
            places = range(len(records))
            answer.set_result({p: results[first + p] for p in places if first + p in results})
            first += len(records)
