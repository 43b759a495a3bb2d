"""Prometheus metrics and a health route."""

import contextlib
import json
import logging
import re
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CollectorRegistry, CounterMetricFamily, GaugeMetricFamily
from prometheus_client.process_collector import ProcessCollector

from streamdml.errors import InputError, brief
from streamdml.stream.counts import Counts

_log = logging.getLogger("streamdml")

_STUCK_SECONDS = 300
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_COUNTERS = {
    "events": "Events learned, across restarts",
    "rejected": "Records that became dead letters",
    "lost": "Records that were deleted before they were read",
    "labeled": "Labelled events, each predicted before it was learned",
    "correct": "Labelled events that the metric predicted correctly",
    "baseline_correct": "Labelled events that Euclidean distance predicted correctly",
}
_LEARNER_COUNTERS = {
    "switches": "Times that another candidate came to be served",
    "drifts": "Times that the served candidate began to err more",
    "solves": "Batch solves that gave a challenger",
    "failed_solves": "Batch solves that raised, overran or gave no usable result",
    "skipped_solves": "Batch solves whose sample could teach nothing",
    "learned": "Clicked impressions and ratings that have been in a step",
    "duplicates": "Impressions and clicks that came again",
}
_FEEDBACK_GAUGES = {
    "items": "Items that can be named by id",
    "waiting_impressions": "Impressions that may still get clicks",
    "waiting_clicks": "Clicks that came before their impression",
}


@dataclass(eq=False)  # Prometheus keys its collectors by hash.
class Status:
    """Written by the consumer's loop, and read by the server's threads."""

    counts: Counts
    report: dict[str, Any]
    problem: str | None = "starting"
    lag: int = 0
    partitions: int = 0
    revision: int = 0
    pinned: int = 0
    is_waiting: bool = False
    saved_at: float = 0.0
    last_turn: float = field(default_factory=time.monotonic)

    def current_problem(self) -> str | None:
        quiet = time.monotonic() - self.last_turn
        return (
            f"the loop has been stuck for {quiet:.0f} s" if quiet > _STUCK_SECONDS else self.problem
        )

    def collect(self) -> Iterator[Any]:
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"streamdml_{name}", meaning, getattr(self.counts, name))
        for name, meaning, value in (
            ("healthy", "1 while /health answers 200", self.current_problem() is None),
            ("lag_records", "Records not yet read, as of the last fetch", self.lag),
            ("partitions", "Partitions that this process reads", self.partitions),
            ("revision", "The last revision published", self.revision),
            ("pinned_revision", "The revision that is pinned, or 0", self.pinned),
            ("waiting", "1 while reading is paused for a batch solve", self.is_waiting),
            ("checkpoint_timestamp_seconds", "When this process last saved", self.saved_at),
        ):
            yield GaugeMetricFamily(f"streamdml_{name}", meaning, value)
        if self.report.keys() & _LEARNER_COUNTERS:
            yield from _of_learner(self.report)


def _of_learner(report: dict[str, Any]) -> Iterator[Any]:
    for name, meaning in _LEARNER_COUNTERS.items():
        if name in report:
            yield CounterMetricFamily(f"streamdml_{name}", meaning, report[name])
    for name, meaning in _FEEDBACK_GAUGES.items():
        if name in report:
            yield GaugeMetricFamily(f"streamdml_{name}", meaning, report[name])
    scores, served = (
        GaugeMetricFamily(f"streamdml_candidate_{name}", meaning, labels=["candidate"])
        for name, meaning in (("score", "Its recent accuracy"), ("served", "1 if it is served"))
    )
    for candidate, score in report.get("scores", {}).items():
        scores.add_metric([candidate], score)
        served.add_metric([candidate], candidate == report["leader"])
    yield from (scores, served)


def checked_address(address: int | str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[?([\w.:%-]+?)\]?:)?(\d{1,5})", str(address))
    if not found or int(found[2]) > 65535:
        raise InputError(f"the monitor's address is PORT or HOST:PORT, not {brief(address)}")
    return found[1] or "127.0.0.1", int(found[2])


@contextlib.contextmanager
def serving(status: Status, host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(status)
    ProcessCollector(registry=registry)
    try:
        server = _Server(host, port, status, registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        _log.info("serving /metrics and /health on %s:%d", host, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, status: Status, registry: CollectorRegistry) -> None:
        self.status, self.registry = status, registry
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer would look up the host's name, which can hang.

    def handle_error(self, *_: Any) -> None:
        _log.debug("a request to the monitor failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        route = self.path.partition("?")[0]
        if route == "/metrics":
            self._answer(200, _PROMETHEUS_TEXT, generate_latest(self.server.registry))
        elif route == "/health":
            problem = self.server.status.current_problem()
            body = json.dumps({"healthy": problem is None, "problem": problem}).encode()
            self._answer(503 if problem else 200, "application/json", body + b"\n")
        else:
            self._answer(404, "text/plain", b"The routes are /metrics and /health.\n")

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        pass

    def _answer(self, code: int, kind: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
