"""What is remembered of chunklets that may get more points."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

from streamdml.base.features import realigned
from streamdml.base.limits import MOST_OPEN_CHUNKLETS as MOST_OPEN
from streamdml.base.storage.saved import KEYS, Array, Saved
from streamdml.compiled.layout import Floats, Slots


class OpenChunklets(Saved):
    """A row of numbers for each chunklet's name. When full, it drops the least recently used."""

    saved = {"names": KEYS, "_table": Array(None, None, used=lambda chunklets: chunklets.table())}

    def __init__(self, width: int) -> None:
        self._table = np.empty((0, width))  # It has rows only while a state is being restored.
        self._rows: OrderedDict[Hashable, Floats] = OrderedDict()

    def get(self, name: Hashable) -> Floats | None:
        row = self._rows.get(name)
        if row is not None:
            self._rows.move_to_end(name)
        return row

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

    def set_features(self, sources: Slots) -> None:
        self._table = realigned(self.table(), sources, np.nan)
        self.restored()

    def rename(self, new_name: Callable[[Hashable], Hashable | None]) -> None:
        """Give each chunklet its new name, or drop it if that is None."""
        self._rows = OrderedDict((new_name(name), row) for name, row in self._rows.items())
        self._rows.pop(None, None)

    @property
    def names(self) -> list[Hashable]:
        """The names, least recently used first."""
        return list(self._rows)

    @names.setter
    def names(self, names: list[Hashable]) -> None:
        self._rows = OrderedDict.fromkeys(names, np.empty(0))

    @property
    def width(self) -> int:
        return int(self._table.shape[1])

    def table(self) -> Floats:
        return np.reshape(list(self._rows.values()), (len(self._rows), self.width))

    def restored(self) -> None:
        self._rows = OrderedDict(zip(self._rows, map(np.copy, self._table), strict=True))
        self._table = np.empty((0, self.width))
