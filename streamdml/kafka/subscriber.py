"""Following a published metric."""

import codecs
import contextlib
import copy
import inspect
import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

from streamdml.base.metric import Metric
from streamdml.errors import FormatError, StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.errors import Outage, Unavailable
from streamdml.kafka.published import revisions_in
from streamdml.kafka.reader import TopicReader
from streamdml.kafka.settings import Brokers, Options, checked_name, checked_topic
from streamdml.stream.positions import TopicPosition

_log = logging.getLogger("streamdml")

# A child that execs or exits within this time never connects.
_CHILD_DELAY_SECONDS = 0.25
_subscribers: "weakref.WeakSet[MetricSubscriber]" = weakref.WeakSet()


class MetricSubscriber:
    """Holds the newest `Metric` that `consume` has published. A thread keeps it so.

    It outlives a broker that is away, and passes over a damaged record. Its members may be used
    from any thread. After a fork it follows in the child too, on connections of the child's own.

    Parameters
    ----------
    brokers
        `"host:port"`, or several.
    topic, name
        The `publish` and `name` that the consumer was given.
    on_metric
        Called with each newer metric and its revision, on the subscriber's thread.
    kafka_options
        kafka-python's options, as for TLS and SASL.

    """

    def __init__(
        self,
        *,
        brokers: Brokers,
        topic: str,
        name: str = "default",
        on_metric: Callable[[Metric, int], object] | None = None,
        kafka_options: Options | None = None,
    ) -> None:
        self._topic, self._name = checked_topic(topic), checked_name(name, "model's name")
        self._unconnected = Cluster(brokers, kafka_options)  # Each process connects a copy.
        self._on_metric = on_metric
        self._topic_id: str | None = None
        self._found: tuple[Metric, int] | None = None
        self._latest: tuple[Metric, int] | None = None
        self._shown: tuple[Metric, int] | None = None  # `_latest`, once `on_metric` has returned
        self._inherited: list[object] = []
        self._changed, self._closed = threading.Condition(), threading.Event()
        # Sockets import this codec on first use, and a fork during an import leaves it half done.
        codecs.lookup("idna")
        self._start(delay=0)
        _subscribers.add(self)

    @property
    def latest(self) -> tuple[Metric, int] | None:
        """The newest metric with its revision, or None before the first has been read."""
        return self._latest

    @property
    def metric(self) -> Metric | None:
        """The newest metric, or None before the first has been read."""
        latest = self._latest
        return None if latest is None else latest[0]

    def wait(self, timeout: float | None = None, *, revision: int = 0) -> Metric:
        """Return the newest metric, once there is one of at least `revision`.

        It raises `TimeoutError` after `timeout` seconds, and `StreamError` if the brokers refuse
        this client.
        """

        def arrived() -> bool:
            return self._latest is not None and self._latest[1] >= revision

        with self._changed:
            self._changed.wait_for(
                lambda: arrived() or self._failure or self._closed.is_set(), timeout
            )
            if self._latest is not None and arrived():
                return self._latest[0]
        if self._failure or self._closed.is_set():
            raise StreamError(str(self._failure or "the subscriber is closed")) from self._failure
        wanted = f"revision {revision}" if revision else "metric"
        cause = f": {self._outage.problem}" if self._outage.problem else ""
        raise TimeoutError(f"no {wanted} of {self._name!r} came from topic {self._topic}{cause}")

    def close(self) -> None:
        """Stop following. The last metric stays."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, delay: float) -> None:
        self._cluster = copy.copy(self._unconnected)
        self._positions: dict[str, TopicPosition] = {}
        self._reader = TopicReader(self._cluster, [self._topic], self._positions)
        self._failure: Exception | None = None
        self._outage = Outage()
        self._thread = threading.Thread(
            target=self._run, args=(delay,), name="streamdml-metrics", daemon=True
        )
        self._thread.start()

    def _restart_in_child(self) -> None:
        """Replace the thread, the locks and the clients that a fork has left unusable."""
        was_closed = self._closed.is_set()
        self._changed, self._closed = threading.Condition(), threading.Event()
        # The sockets and selectors are shared with the parent: never close or collect them here.
        self._inherited += [self._cluster, self._reader]
        if was_closed:
            self._closed.set()
            return
        if threading.current_thread() is self._thread:
            self._on_metric = None  # It made this fork, and would make another in every child.
        self._start(_CHILD_DELAY_SECONDS)

    def _is_following(self) -> bool:
        # In a child that `on_metric` forked, the old thread lives on beside the new one.
        return not self._closed.is_set() and threading.current_thread() is self._thread

    def _run(self, delay: float) -> None:
        self._closed.wait(delay)
        while self._is_following():
            try:
                try:
                    self._follow()
                finally:
                    self._disconnect()
            except Exception as error:
                # Even a refusal is retried: nobody may be watching when permissions are mended.
                with self._changed:
                    self._failure = None if isinstance(error, Unavailable) else error
                    self._changed.notify_all()
                self._outage.report(str(error))
                self._outage.pause(self._closed)

    def _disconnect(self) -> None:
        if threading.current_thread() is self._thread:
            with contextlib.closing(self._cluster):
                self._reader.close()

    def _follow(self) -> None:
        ends = None
        while self._is_following():
            records = self._reader.poll()
            if self._reader.missing:
                raise Unavailable(f"topic {self._topic} does not exist")
            self._failure = None
            self._outage.end()
            if self._positions[self._topic].id != self._topic_id:
                # A topic that was made anew may count its revisions from 1 again.
                self._topic_id, self._found, ends = self._positions[self._topic].id, None, None
            self._take(records)
            ends = self._reader.ends() if ends is None else ends
            # The old revisions that come first are never shown.
            if self._reader.has_reached(ends):
                self._show()

    def _take(self, records: list[Any]) -> None:
        for number, data, *_ in revisions_in(records, self._name):
            if self._found is not None and number <= self._found[1]:
                return
            try:
                self._found = Metric.from_bytes(data), number
            except FormatError as error:
                _log.warning("passing over revision %d in topic %s: %s", number, self._topic, error)

    def _show(self) -> None:
        found = self._found
        if found is None or found is self._shown:
            return
        with self._changed:
            self._latest = found
            self._changed.notify_all()
        if self._on_metric is not None:
            try:
                self._on_metric(*found)
            except Exception:
                _log.exception("on_metric failed for revision %d", found[1])
        self._shown = found


def _after_fork() -> None:
    # `subprocess` runs this hook only for a `preexec_fn`, and its child is about to exec.
    caller = getattr(inspect.currentframe(), "f_back", None)
    if caller is None or caller.f_globals.get("__name__") != "subprocess":
        for subscriber in list(_subscribers):
            subscriber._restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
