"""The journal that keeps a learner whole, whatever threads and interrupts do."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple, Self, cast

from streamdml.online.core import Core
from streamdml.storage import State

# Learning goes on for this many times as long as a snapshot took, before the next is taken.
_WORK_PER_SNAPSHOT = 40
_LONGEST_LOG = 10_000


class _Snapshot(NamedTuple):
    """A copy of a core's state, and the changes that have been completed since."""

    kind: type[Core]
    name: str
    options: dict[str, Any]
    state: State
    changes: list[tuple[Callable[..., None], tuple[Any, ...]]]

    @classmethod
    def of(cls, core: Core) -> Self:
        return cls(type(core), core.name, core.options(), core.state().copy(), [])

    def replayed(self) -> Core:
        core = self.kind(**self.options)
        core.name = self.name
        core.restore(self.state.copy())
        with warnings.catch_warnings(action="ignore"):  # They were given the first time.
            for change, arguments in self.changes:
                change(core, *arguments)
        return core


class Journal:
    """A core, with a lock, a snapshot and a log of the changes since.

    Ctrl-C can raise between any two lines of a change, and leave the core half changed. It is then
    dropped, and made again from the snapshot and the log when it is next needed. Resuming is exact,
    so the result is as if that change had never begun.
    """

    def __init__(self, core: Core) -> None:
        self.lock = threading.RLock()
        self.intact: Core | None = core  # None during a change, and after one that was cut short
        self._snapshot: _Snapshot | None = None
        self._seconds_left = 0.0

    @property
    def core(self) -> Core:
        """The core, after any change that another thread is making."""
        if (core := self.intact) is not None:
            return core
        with self.lock:
            core = self.intact = self.intact or cast(_Snapshot, self._snapshot).replayed()
            return core

    def __deepcopy__(self, memo: object) -> "Journal":
        with self.lock:
            return Journal(_Snapshot.of(self.core).replayed())

    def apply(self, change: Callable[..., None], *arguments: Any) -> None:
        """Call `change(core, *arguments)`, all or nothing. The caller holds the lock.

        The arguments are kept, so nobody may write to them afterwards.
        """
        core, snapshot = self.intact or self.core, self._snapshot
        if snapshot is None or self._seconds_left < 0 or len(snapshot.changes) >= _LONGEST_LOG:
            snapshot = self.take_snapshot()
        self.intact, began = None, perf_counter()
        change(core, *arguments)
        snapshot.changes.append((change, arguments))
        self.intact = core
        self._seconds_left -= perf_counter() - began

    @contextlib.contextmanager
    def unlogged(self) -> Iterator[Core]:
        """Lock the core for a change that is not logged, such as a group's round."""
        with self.lock:
            self.drop_snapshot()
            yield self.core

    def drop_snapshot(self) -> None:
        """Let go of the snapshot and the log, and so of any row that the core has dropped."""
        self.intact, self._snapshot = self.core, None

    def take_snapshot(self) -> _Snapshot:
        """Replace the snapshot, and so empty the log. The caller holds the lock."""
        core, began = self.core, perf_counter()
        self._snapshot = None  # so that two are never held at once
        snapshot = self._snapshot = _Snapshot.of(core)
        self._seconds_left = _WORK_PER_SNAPSHOT * (perf_counter() - began)
        return snapshot
