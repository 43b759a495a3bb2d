"""The HTTP server for /metrics and /health."""

import contextlib
import json
import logging
import re
import socket
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CollectorRegistry
from prometheus_client.process_collector import ProcessCollector

from streamdml.errors import InputError, brief
from streamdml.kafka.status import Status

_log = logging.getLogger("streamdml")

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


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
    """An HTTP server that holds a consumer's status and its Prometheus registry."""

    def __init__(self, host: str, port: int, status: Status, registry: CollectorRegistry) -> None:
        self.status, self.registry = status, registry
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer would look up the host's name, which can hang.

    def handle_error(self, *_: Any) -> None:
        _log.debug("a request to the monitor failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    """The handler of requests for /metrics and /health."""

    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        route = self.path.partition("?")[0]
        if route == "/metrics":
            self._answer(200, PROMETHEUS_TEXT, generate_latest(self.server.registry))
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
