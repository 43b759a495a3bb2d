"""Following a published metric."""

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any, Self

from streamdml.errors import FormatError, StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.published import revisions_in
from streamdml.kafka.reader import TopicReader
from streamdml.kafka.settings import Brokers, Options, checked_name, checked_topic
from streamdml.kafka.trouble import Outage, Unavailable
from streamdml.metric import Metric
from streamdml.stream.positions import TopicPosition

_log = logging.getLogger("streamdml")


class MetricSubscriber:
    """Holds the newest `Metric` that `consume` has published. A thread keeps it so.

    It outlives a broker that is away, and passes over a damaged record. Its members may be used
    from any thread.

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
        self._cluster = Cluster(brokers, kafka_options)
        self._on_metric = on_metric
        self._positions: dict[str, TopicPosition] = {}
        self._reader = TopicReader(self._cluster, [topic], self._positions, lambda *_: None)
        self._topic_id: str | None = None
        self._found: tuple[Metric, int] | None = None
        self._latest: tuple[Metric, int] | None = None
        self._failure: Exception | None = None
        self._outage = Outage()
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="streamdml-metrics", daemon=True)
        self._thread.start()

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

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                with contextlib.closing(self._cluster), contextlib.closing(self._reader):
                    self._follow()
            except Exception as error:
                # Even a refusal is retried: nobody may be watching when permissions are mended.
                with self._changed:
                    self._failure = None if isinstance(error, Unavailable) else error
                    self._changed.notify_all()
                self._outage.report(str(error))
                self._outage.pause(self._closed)

    def _follow(self) -> None:
        ends = None
        while not self._closed.is_set():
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
        for number, data in revisions_in(records, self._name):
            if self._found is not None and number <= self._found[1]:
                return
            try:
                self._found = Metric.from_bytes(data), number
            except FormatError as error:
                _log.warning("passing over revision %d in topic %s: %s", number, self._topic, error)

    def _show(self) -> None:
        found = self._found
        if found is None or found is self._latest:
            return
        with self._changed:
            self._latest = found
            self._changed.notify_all()
        if self._on_metric is not None:
            try:
                self._on_metric(*found)
            except Exception:
                _log.exception("on_metric failed for revision %d", found[1])
