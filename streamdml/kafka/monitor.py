"""The HTTP server for /metrics and /health."""

import contextlib
import io
import json
import logging
import re
import socket
import threading
from collections.abc import Iterator
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import MetricsHandler

from streamdml.errors import InputError, brief
from streamdml.kafka.status import Status

_log = logging.getLogger("streamdml")


def checked_address(address: int | str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[?([\w.:%-]+?)\]?:)?(\d{1,5})", str(address))
    if not found or int(found[2]) > 65535:
        raise InputError(f"the monitor's address is PORT or HOST:PORT, not {brief(address)}")
    return found[1] or "127.0.0.1", int(found[2])


@contextlib.contextmanager
def serving(status: Status, host: str, port: int) -> Iterator[None]:
    class Handler(MetricsHandler):
        registry, timeout = status.registry(), 10

        def do_GET(self) -> None:
            route = self.path.partition("?")[0]
            if route == "/metrics":
                super().do_GET()
            elif route == "/health":
                problem = status.current_problem()
                self.send_response(503 if problem else 200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                health = json.dumps({"healthy": problem is None, "problem": problem})
                self.wfile.write(f"{health}\n".encode())
            else:
                self.send_error(404, explain="The routes are /metrics and /health")

        do_HEAD = do_GET

        def end_headers(self) -> None:
            super().end_headers()
            if self.command == "HEAD":
                self.wfile = io.BytesIO()

    # Prometheus's own server would look up the host's name, which can hang.
    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: Any) -> None:
            _log.debug("a request to the monitor failed", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        _log.info("serving /metrics and /health on %s:%d", host, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
