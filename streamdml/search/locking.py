"""A lock for a ranker with one learning thread, whose slow work need not keep readers out."""

import contextlib
import threading
from collections.abc import Iterator


class YieldingLock:
    """A reentrant lock that its owner can let go of for a while, and that waiters take in turn."""

    def __init__(self) -> None:
        self._lock, self._next = threading.Lock(), threading.Lock()
        self._owner: int | None = None
        self._depth = 0

    def __enter__(self) -> None:
        if self._owner != threading.get_ident():
            self._take()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._give()

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """Let others in. The owner may meanwhile change only what they do not read."""
        if self._owner != threading.get_ident():
            yield
            return
        depth, self._depth = self._depth, 0
        self._give()
        try:
            yield
        finally:
            self._take()
            self._depth = depth

    def _take(self) -> None:
        with self._next:  # Or a thread that learns event after event would always be first.
            self._lock.acquire()
        self._owner = threading.get_ident()

    def _give(self) -> None:
        self._owner = None
        self._lock.release()
