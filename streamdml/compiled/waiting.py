"""What happens while a loop compiles: a notice is logged, and other processes lend their cores."""

import atexit
import contextlib
import functools
import gc
import logging
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import filelock
from numba.core import event

_log = logging.getLogger("streamdml")

_NOTICE = (
    "streamdml is compiling its loops for this machine, which can take up to a minute. The result "
    "is cached, and `streamdml compile` does it all ahead."
)
_LONGEST_PAUSE = 10  # seconds between loops that share one notice
_LONGEST_LOAD = 5  # seconds that a cached loop may take
_LONGEST_WAIT = 180  # seconds for another process, which may have been suspended
_OBJECTS_PER_COLLECTION = 200_000  # numba makes millions, and each collection walks them.

_expected: ContextVar[list[str]] = ContextVar("expected")


class Announcer(event.Listener):  # type: ignore[misc]
    """A listener to numba, which calls it only for a function that is not in the cache."""

    def __init__(self, suffix: str) -> None:
        self._suffix = suffix  # of our loops' names
        self._last_ended = -math.inf
        self._thresholds: list[tuple[int, int, int]] = []  # One loop may compile within another.

    def on_start(self, started: Any) -> None:
        if self._is_ours(dispatcher := started.data["dispatcher"]):
            self.announce()
            self._last_ended = math.inf
            self._thresholds.append(gc.get_threshold())
            gc.set_threshold(_OBJECTS_PER_COLLECTION)
            if (warm_ups := _expected.get(None)) and dispatcher.stats.cache_path:
                _start_processes(warm_ups)
                warm_ups.clear()

    def on_end(self, ended: Any) -> None:
        if self._is_ours(ended.data["dispatcher"]):
            self._last_ended = time.monotonic()
            gc.set_threshold(*self._thresholds.pop())

    def announce(self) -> None:
        if time.monotonic() - self._last_ended > _LONGEST_PAUSE:
            _log.warning(_NOTICE)

    @contextlib.contextmanager
    def claimed(self, folder: str | None, name: str) -> Iterator[None]:
        """Hold the lock of a loop, after any other process that has it."""
        # The other may only be loading it.
        with claimed_if_free(folder, name, _LONGEST_LOAD) as is_free:
            if is_free:
                yield
                return
        self.announce()
        with claimed_if_free(folder, name, _LONGEST_WAIT):
            self._last_ended = time.monotonic()
            yield

    def _is_ours(self, dispatcher: Any) -> bool:
        return bool(dispatcher.py_func.__qualname__.endswith(self._suffix))


@contextlib.contextmanager
def claimed_if_free(folder: str | None, name: str, seconds: float = 0) -> Iterator[bool]:
    """Try for a lock in the cache folder. Yield False if another process still holds it."""
    with contextlib.ExitStack() as stack:
        is_free = True
        try:
            if folder is not None:
                stack.enter_context(filelock.FileLock(Path(folder) / f"{name}.lock", seconds))
        except filelock.Timeout:
            is_free = False
        except OSError:  # Without locks, two processes at worst do the same work.
            pass
        yield is_free


@contextlib.contextmanager
def in_parallel(warm_ups: Sequence[str]) -> Iterator[None]:
    """Have other processes run these warm-ups, if this block turns out to compile anything.

    `stream.warm_up.runs` has their names. They fill the cache, and no result depends on them.
    """
    token = _expected.set(_expected.get(list(warm_ups)))  # An outer block has the say.
    try:
        yield
    finally:
        _expected.reset(token)


def _start_processes(warm_ups: Sequence[str]) -> None:
    from joblib import cpu_count  # It knows a container's limit.

    command = [sys.executable, "-P", "-m", "streamdml.stream.warm_up", *warm_ups]
    path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    if not sys.executable or getattr(sys, "frozen", False):
        return
    for _ in range(min(len(warm_ups), cpu_count() - 1)):
        with contextlib.suppress(OSError):
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(
                command, stdin=quiet, stdout=quiet, stderr=quiet, env=os.environ | path
            )
            threading.Thread(target=process.wait, name="streamdml-compile", daemon=True).start()
            atexit.register(functools.partial(_end, process, os.getpid()))


def _end(process: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:
        process.kill()
