"""What is remembered of chunklets that may get more points."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, ItemsView
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamdml.base.limits import MOST_OPEN_CHUNKLETS as MOST_OPEN
from streamdml.base.storage import State, key_from_json, key_to_json
from streamdml.compiled.layout import Floats


class OpenChunklets:
    """A row of numbers for each chunklet's name. When full, it drops the least recently used."""

    def __init__(self) -> None:
        self._rows: OrderedDict[Hashable, Floats] = OrderedDict()

    def get(self, name: Hashable) -> Floats | None:
        row = self._rows.get(name)
        if row is not None:
            self._rows.move_to_end(name)
        return row

    def items(self) -> ItemsView[Hashable, Floats]:
        """Return the names and their rows, least recently used first."""
        return self._rows.items()

    def peek(self, name: Hashable) -> Floats | None:
        return self._rows.get(name)

    def put(self, name: Hashable, row: Floats) -> None:
        self._rows[name] = row
        self._rows.move_to_end(name)
        if len(self._rows) > MOST_OPEN:
            self._rows.popitem(last=False)

    def put_last(self, name: Hashable, row: Floats) -> None:
        """Add a name that is not there, if there is room, as the first to be dropped."""
        if name not in self._rows and len(self._rows) < MOST_OPEN:
            self._rows[name] = row
            self._rows.move_to_end(name, last=False)

    def widen(self, added: int) -> None:
        for name, row in list(self._rows.items()):
            self._rows[name] = np.append(row, np.full(added, np.nan))

    def narrow(self, is_kept: NDArray[np.bool_]) -> None:
        self._rows = OrderedDict((name, row[is_kept]) for name, row in self._rows.items())

    def rename(self, new_name: Callable[[Hashable], Hashable | None]) -> None:
        """Give each chunklet its new name, or drop it if that is None."""
        self._rows = OrderedDict((new_name(name), row) for name, row in self._rows.items())
        self._rows.pop(None, None)

    def add_to(self, state: State, width: int) -> None:
        state.values["chunklets"] = [key_to_json(name) for name in self._rows]
        state.arrays["chunklets"] = np.reshape(list(self._rows.values()), (len(self._rows), width))

    @classmethod
    def from_state(cls, state: State, width: int) -> Self:
        chunklets, names = cls(), state.values["chunklets"]
        rows = state.arrays["chunklets"].astype(np.float64).reshape(len(names), width)
        for name, row in zip(names, rows, strict=True):
            chunklets.put(key_from_json(name), row.copy())
        return chunklets
