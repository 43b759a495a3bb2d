"""uvicorn's HTTP server, with bounds on the connections that send no whole request."""

import asyncio
import contextlib
import errno
import functools
import logging
import os
import threading
from collections import OrderedDict
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

_log = logging.getLogger("streamdml")

_HEADERS_SECONDS, _GRACE_SECONDS = 10, 10
# Longer than a load balancer's minute, or it would reuse a connection that is closing.
_IDLE_SECONDS = 75


class _Protocol(H11Protocol):
    """A connection that is closed if its headers are slow, or if it is idle and room runs out.

    It parses with h11, as httptools drops the body of a request that offers `Upgrade: h2c`.
    """

    def __init__(self, *, waiting: "OrderedDict[_Protocol, None]", **given: Any) -> None:
        super().__init__(**given)
        self._waiting = waiting  # the connections with no request under way, oldest first
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        while len(self.connections) > _most_connections() and self._waiting:
            oldest = self._waiting.popitem(last=False)[0]
            oldest.transport.abort()
            self.connections.discard(oldest)
        self._wait()

    def data_received(self, data: bytes) -> None:
        was_idle = self.timeout_keep_alive_task is not None
        super().data_received(data)
        if self.cycle is not None and not self.cycle.response_complete:
            self._end_wait()
        elif was_idle:
            self._wait()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and not self.transport.is_closing():
            self._waiting[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_wait()
        super().connection_lost(exc)

    def _wait(self) -> None:
        self._end_wait()
        self._waiting[self] = None
        self._timer = self.loop.call_later(_HEADERS_SECONDS, self.transport.close)

    def _end_wait(self) -> None:
        self._waiting.pop(self, None)
        if self._timer is not None:
            self._timer.cancel()


class Server(uvicorn.Server):
    """uvicorn's server, which leaves the signals to the caller's `stop`."""

    def __init__(self, app: Any, stop: threading.Event) -> None:
        protocol: Any = functools.partial(_Protocol, waiting=OrderedDict())
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",  # It would warn of each offer to upgrade, and each bad request.
            access_log=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self._stop, self._warn_once = stop, functools.cache(_log.warning)

    async def startup(self, sockets: Any = None) -> None:
        asyncio.get_running_loop().set_exception_handler(self._on_error)
        await super().startup(sockets)

    def capture_signals(self) -> Any:
        return contextlib.nullcontext()

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()

    def _on_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if getattr(context.get("exception"), "errno", None) in (errno.EMFILE, errno.ENFILE):
            self._warn_once("connections are waiting, as too many files are open: see ulimit -n")
        else:
            loop.default_exception_handler(context)


def _most_connections() -> int:
    """Return half of the files that may be open, so that the log and checkpoints have room."""
    return os.sysconf("SC_OPEN_MAX") // 2 if os.name == "posix" else 256
