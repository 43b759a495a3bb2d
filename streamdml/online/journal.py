"""The journal that keeps a learner whole, whatever threads and interrupts do."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from time import perf_counter
from typing import Any, Generic, NamedTuple, Self, cast

from streamdml.base.storage import State
from streamdml.online.base_core import AnyCore, BaseCore

# Learning goes on for this many times as long as a snapshot took, before the next is taken.
_WORK_PER_SNAPSHOT = 100
_SHORTEST_LOG, _LONGEST_LOG = 32, 10_000
_SPARE_BYTES = 4 << 20  # by which the log's points may outweigh the snapshot


class _Snapshot(NamedTuple):
    """A copy of a core's state, and the changes that have been completed since."""

    kind: type[Any]
    name: str
    options: dict[str, Any]
    state: State
    changes: list[Any]  # a list of a function and its arguments, or a tuple for `learn_row`

    @classmethod
    def of(cls, core: BaseCore) -> Self:
        return cls(type(core), core.name, core.options(), core.state().copy(), [])

    def replayed(self) -> Any:
        core = self.kind(**self.options)
        core.name = self.name
        core.restore(self.state.copy())
        with warnings.catch_warnings(action="ignore"):  # They were given the first time.
            for entry in self.changes:
                change, *arguments = (
                    entry if type(entry) is list else [type(core).learn_row, *entry]
                )
                change(core, *arguments)
        return core


class Journal(Generic[AnyCore]):
    """A core, with a lock, a snapshot and a log of the changes since.

    Ctrl-C can raise between any two lines of a change, and leave the core half changed. It is then
    dropped, and made again from the snapshot and the log when it is next needed. Resuming is exact,
    so the result is as if that change had never begun.
    """

    __slots__ = ("_bytes_left", "_due_at", "_log", "_look_at", "_snapshot", "intact", "lock")

    def __init__(self, core: AnyCore) -> None:
        self.lock = threading.RLock()
        self.intact: AnyCore | None = core  # None during a change, and after one that was cut short
        self._snapshot: _Snapshot | None = None
        self._log: list[Any] = []  # the snapshot's changes
        self._look_at, self._due_at = 0, 0.0  # a length of the log, and a time
        self._bytes_left = 0  # for the points in the log

    @property
    def core(self) -> AnyCore:
        """The core, after any change that another thread is making."""
        if (core := self.intact) is not None:
            return core
        with self.lock:
            core = self.intact = self.intact or cast(_Snapshot, self._snapshot).replayed()
            return core

    def __deepcopy__(self, memo: object) -> "Journal[AnyCore]":
        with self.lock:
            return Journal(_Snapshot.of(self.core).replayed())

    def apply(self, change: Callable[..., Any], *arguments: Any) -> Any:
        """Call `change(core, *arguments)`, all or nothing. The caller holds the lock.

        The arguments are kept, so nobody may write to them afterwards.
        """
        core = self.intact or self.core
        if self._bytes_left < 0:  # One change may be a large batch.
            self.take_snapshot()
        elif len(self._log) >= self._look_at:
            self._renew_if_due()
        self._bytes_left -= getattr(arguments[0], "nbytes", 0) if arguments else 0
        self.intact = None
        result = change(core, *arguments)
        self._log.append([change, *arguments])
        self.intact = core
        return result

    def learn_row(self, row: Any, label: Hashable, weight: float, id: Hashable | None) -> None:
        """Do as `apply` would for `Core.learn_row`, but sooner, as a row takes microseconds."""
        core = self.intact or self.core
        if len(self._log) >= self._look_at:
            self._renew_if_due()
        self.intact = None
        core.learn_row(row, label, weight, id)
        self._log.append((row, label, weight, id))
        self.intact = core

    def _renew_if_due(self) -> None:
        if not self._look_at or perf_counter() > self._due_at or len(self._log) >= _LONGEST_LOG:
            self.take_snapshot()
        self._look_at = len(self._log) + _SHORTEST_LOG

    @contextlib.contextmanager
    def unlogged(self) -> Iterator[AnyCore]:
        """Lock the core for a change that is not logged, such as a group's round."""
        with self.lock:
            self.drop_snapshot()
            yield self.core

    def drop_snapshot(self) -> None:
        """Let go of the snapshot and the log, and so of any row that the core has dropped."""
        self.intact, self._look_at, self._snapshot, self._log = self.core, 0, None, []

    def take_snapshot(self) -> None:
        """Replace the snapshot, and so empty the log. The caller holds the lock."""
        began = perf_counter()
        self.drop_snapshot()  # so that two are never held at once
        self._snapshot = _Snapshot.of(self.core)
        self._log, self._look_at = self._snapshot.changes, _SHORTEST_LOG
        arrays = self._snapshot.state.arrays.values()
        self._bytes_left = _SPARE_BYTES + sum(each.nbytes for each in arrays)
        self._due_at = began + _WORK_PER_SNAPSHOT * (perf_counter() - began)
