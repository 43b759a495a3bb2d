"""The labelled rows that a learner keeps: its window, and a long-term memory of older ones."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import State, matching, typed
from streamdml.base.storage.keys import ids_from_json, ids_to_json
from streamdml.compiled.layout import Arrays, Floats


class Held(NamedTuple):
    """Some labelled rows, in the order of their slots."""

    ids: Sequence[Hashable]  # None for a row of another partition
    rows: Floats
    codes: Floats  # of their labels
    weights: Floats


class Memory(Protocol):
    """A store of labelled rows, which decides which are kept, and in which slot."""

    def held(self, arrays: Arrays) -> Held:
        """Return its rows. `arrays` are those of its learner."""


def all_held(memories: Sequence[Memory], arrays: Arrays) -> Held:
    ids, *tables = zip(*(memory.held(arrays) for memory in memories), strict=True)
    return Held([id for each in ids for id in each], *map(np.concatenate, tables))


class LongTermMemory:
    """Rows that have left the window. Once it is full it takes only hard ones, for its oldest.

    A row is hard if its nearest neighbours were unsure of its class when it came. Where the
    targets are numbers, every row counts as hard.
    """

    def __init__(self, size: int, width: int) -> None:
        self.size = size
        self.ids: list[Hashable] = []
        self._table = np.empty((0, 2 + width))  # a label's code, a weight, and the features
        self._oldest = 0  # a slot

    @property
    def capacity(self) -> int:
        return len(self._table)

    def held(self, arrays: Arrays | None = None) -> Held:
        table = self._table[: len(self.ids)]
        return Held(self.ids, table[:, 2:], table[:, 0], table[:, 1])

    def make_room(self) -> bool:
        """Make sure that the next row has a slot. Tell whether the capacity has grown for that."""
        count = len(self.ids)
        if count < len(self._table) or count >= self.size:
            return False
        self._table = np.pad(self._table, [(0, min(count + 256, self.size - count)), (0, 0)])
        return True

    def add(self, id: Hashable, row: Floats, code: float, weight: float) -> int:
        """Keep a row, and return its slot."""
        if (slot := len(self.ids)) < self.size:
            self.ids.append(id)
        else:
            slot, self._oldest = self._oldest, (self._oldest + 1) % self.size
            self.ids[slot] = id
        own = self._table[slot]
        own[0], own[1], own[2:] = code, weight, row
        return slot

    def keep(self, stays: NDArray[np.bool_]) -> None:
        """Keep the marked rows, or the newest of them if they are more than its size."""
        order = np.roll(np.arange(len(self.ids)), -self._oldest)
        order = order[stays[order]]
        order = order[max(len(order) - self.size, 0) :]
        self.ids, self._table, self._oldest = [self.ids[s] for s in order], self._table[order], 0

    def recode(self, codes: NDArray[np.int64]) -> None:
        labels = self.held().codes
        labels[:] = codes[labels.astype(np.int64)]
        self.keep(labels >= 0)

    def replace_rows(self, rows: Floats) -> None:
        self._table = np.c_[self._table[: len(rows), :2], rows]

    def add_to(self, state: State) -> None:
        state.values["memory"] = [ids_to_json(self.ids), self._oldest]
        state.arrays["memory"] = self._table[: len(self.ids)]

    def restore(self, state: State) -> None:
        ids, oldest = state.values["memory"]
        self.ids, self._oldest = ids_from_json(ids), typed(oldest, int)
        self._table = matching(state.arrays, "memory", np.empty((len(ids), self._table.shape[1])))
        if not 0 <= self._oldest <= len(ids) <= self.size:
            raise ValueError("the memory's parts do not match")
