"""The journal that makes each change to a model atomic, whatever threads and interrupts do."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Generic, Self, TypeVar, cast

from streamdml.base.storage import State
from streamdml.base.storage.saved import Saved, restore, state_of

Core = TypeVar("Core", bound=Saved)

# Learning goes on for this many times as long as a snapshot took, before the next is taken.
_WORK_PER_SNAPSHOT = 100
_SHORTEST_LOG, _LONGEST_LOG = 32, 10_000
_SPARE_BYTES = 4 << 20  # by which the log's batches may outweigh the snapshot


class Journal(Generic[Core]):
    """A model's core, with a lock, a snapshot of its state, and a log of the changes since.

    Ctrl-C can raise between any two lines of a change, and leave the core half changed. It is then
    dropped, and made again from the snapshot and the log when it is next needed. Resuming is exact,
    so the result is as if that change had never begun. `blank` makes a core that is new.
    """

    def __init__(self, blank: Callable[[], Core]) -> None:
        self.lock = threading.RLock()
        self.blank = blank
        self.intact: Core | None = blank()  # None during a change, and after one that was cut short
        self._snapshot: State | None = None
        self._log: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._look_at, self._due_at = 0, 0.0  # a length of the log, and a time
        self._bytes_left = 0  # for the batches in the log

    @property
    def core(self) -> Core:
        """The core, after any change that another thread is making."""
        if (core := self.intact) is not None:
            return core
        with self.lock:
            core = self.intact = self.intact or self._replayed()
            return core

    def __deepcopy__(self, memo: object) -> Self:
        other = type(self)(self.blank)
        with self.lock:
            other.load(state_of(self.core).copy())
        return other

    def apply(self, change: Callable[..., Any], *arguments: Any) -> Any:
        """Call `change(core, *arguments)`, all or nothing. The caller holds the lock.

        The arguments are kept, so nobody may write to them afterwards.
        """
        core = self.intact or self.core
        if len(self._log) >= self._look_at:
            self._renew_if_due()
        self.intact = None
        result = change(core, *arguments)
        self._log.append((change, arguments))
        self.intact = core
        return result

    def apply_batch(self, size: int, change: Callable[..., Any], *arguments: Any) -> Any:
        """Do as `apply`, for arguments of `size` bytes, of which the log must not hold too many."""
        if self._bytes_left < 0:
            self.take_snapshot()
        self._bytes_left -= size
        return self.apply(change, *arguments)

    def load(self, state: State, blank: Callable[[], Core] | None = None) -> None:
        """Replace the core with one that has this state, and perhaps other options."""
        core = (blank or self.blank)()
        restore(core, state)
        with self.unlogged():
            vars(self).update(intact=core, blank=blank or self.blank)

    @contextlib.contextmanager
    def unlogged(self) -> Iterator[Core]:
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
        self._snapshot = state_of(self.core).copy()
        self._look_at = _SHORTEST_LOG
        arrays = self._snapshot.arrays.values()
        self._bytes_left = _SPARE_BYTES + sum(each.nbytes for each in arrays)
        self._due_at = began + _WORK_PER_SNAPSHOT * (perf_counter() - began)

    def _renew_if_due(self) -> None:
        if not self._look_at or perf_counter() > self._due_at or len(self._log) >= _LONGEST_LOG:
            self.take_snapshot()
        self._look_at = len(self._log) + _SHORTEST_LOG

    def _replayed(self) -> Core:
        restore(core := self.blank(), cast(State, self._snapshot).copy())
        with warnings.catch_warnings(action="ignore"):  # They were given the first time.
            for change, arguments in self._log:
                change(core, *arguments)
        return core
