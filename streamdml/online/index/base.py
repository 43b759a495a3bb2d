"""The labelled rows that a learner keeps: its window, and a long-term memory of older ones."""

import abc
import math
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import id_digest
from streamdml.base.storage.keys import RowNumber
from streamdml.base.storage.saved import IDS, Array, Saved
from streamdml.compiled import index as loops
from streamdml.compiled.layout import (
    TILE,
    Cache,
    Count,
    Floats,
    IndexArrays,
    Row,
    Slots,
    aligned_zeros,
    whole_tiles,
)

# A row's retention. A full memory takes only the hard rows, and none takes another partition's.
# It keeps an even sample of sorted rows, which are hard only against the classes before them.
PEER, EASY, HARD, SAMPLED = -1, 0, 1, 2
SKETCH = 8
SKETCH_SIGNS = (
    np.sign(np.sin(np.arange(1, 1 + 1021 * SKETCH) ** 2)).reshape(-1, SKETCH) / SKETCH**0.5
)
_RETENTION = int(Row.RETENTION)


def scattered(number: int, end: int) -> int:
    """Return a place before `end` that looks random, and is always the same for a number."""
    return zlib.crc32(b"%d" % number**3) * end >> 32


class Index(Saved, abc.ABC):
    """The rows' ids, targets and weights, by slot. A subclass holds their features.

    The window is a ring in the first slots. A row that leaves it moves to the memory while there is
    room, and after that takes the place of the memory's oldest row if it is hard.
    """

    saved = {
        "count": int,
        "number": int,
        "_oldest": int,
        "_has_numeric_ids": bool,
        "ids": IDS,
        "rows": Array(len(Row), "slots", used=lambda index: index.rows[:, : len(index.ids)]),
    }
    arrays: IndexArrays  # under the map that is served
    locate: Callable[..., bytes]  # It gives a row as the loops that search `arrays` take it.

    def __init__(self, window_size: int, memory_size: int) -> None:
        self.window_size, self.memory_size = window_size, memory_size
        self.memory_start = TILE * whole_tiles(window_size)
        self.count = 0  # the rows stored in the window, since any was forgotten
        self.number = 0  # of the next labelled row
        self.ids: list[Hashable] = []  # None for an empty slot, or another partition's row
        self.rows = np.zeros((len(Row), 0))
        self._oldest = 0  # of the memory's rows
        self._has_numeric_ids = False  # whether it has ever been given one
        self._count_ids()

    @property
    @abc.abstractmethod
    def inputs(self) -> int:
        """How many numbers stand for a point in a linear model."""

    @abc.abstractmethod
    def located(self, rows: Any) -> Iterator[tuple[bytes, int]]:
        """Yield a table as `locate` would give it, in parts, each with its number of points."""

    @abc.abstractmethod
    def digest(self, row: Any) -> int:
        """Return 32 bits that tell a row from most others."""

    @abc.abstractmethod
    def sketch(self, row: Any) -> Floats:
        """Return SKETCH random sums of a row's scaled values. Their length is about 1."""

    def is_unknown(self, row: Any) -> bool:
        """Tell whether a row lacks every known feature, and no row that is held does too."""
        return False

    def isolation(self, point: bytes) -> float:
        """Return a measure that rises with the distance of the nearest row, from 0 for a copy."""
        return loops.isolation(self.arrays, point)

    @abc.abstractmethod
    def _link(self, capacity: int) -> None:
        """Make `arrays`, with so many slots."""

    @abc.abstractmethod
    def _move(self, sources: Slots) -> None:
        """Give each slot the features of another, or with -1 none."""

    # Slots

    @property
    def window_rows(self) -> int:
        return min(self.count, self.window_size)

    @property
    def memory_rows(self) -> int:
        return max(len(self.ids) - self.memory_start, 0)

    def slots(self, *, memory: bool = True) -> Slots:
        kept = np.arange(self.memory_start, self.memory_start + memory * self.memory_rows)
        return np.concatenate([np.arange(self.window_rows), kept])

    def oldest_first(self) -> Slots:
        """Return the window's slots."""
        return np.arange(self.count - self.window_rows, self.count) % self.window_size

    def targets(self, *, memory: bool = True) -> Floats:
        return self.rows[Row.TARGET].take(self.slots(memory=memory))  # type: ignore[no-any-return]

    # Ids

    def next_id(self, id: Hashable | None) -> Hashable:
        """Count a labelled row, and return its id. One that has none gets its number."""
        self.number += 1
        if id is None:
            return RowNumber(self.number - 1)
        if not self._has_numeric_ids and type(id) is not RowNumber:
            self._has_numeric_ids = isinstance(id, int | float)
        return id

    def next_digest(self, id: Hashable | None) -> int:
        """Return the digest of the id that the next labelled row will have."""
        return id_digest(RowNumber(self.number) if id is None else id)

    def digests_meant(self, ids: Collection[Hashable]) -> set[int]:
        """Return the digests for a request. Unless numbers were given as ids, they number rows."""
        numbers = [] if self._has_numeric_ids else [i for i in ids if isinstance(i, int | float)]
        rows = [RowNumber(n) for n in numbers if 0 <= n < 2**48 and n % 1 == 0]
        return set(map(id_digest, [*ids, *rows]))

    def slots_of(self, id: Hashable) -> list[int]:
        """Return the slots of the rows that were given this id."""
        slots = [-1]
        for _ in range(self._given_ids.get(id, 0)):
            slots.append(self.ids.index(id, slots[-1] + 1))
        return slots[1:]

    def slot_of(self, id: Hashable, row: Any) -> int | None:
        """Return the slot of a row that has this given id and the same point, if there is one."""
        return next((slot for slot in self.slots_of(id) if self.is_at(slot, row)), None)

    @abc.abstractmethod
    def is_at(self, slot: int, row: Any) -> bool:
        """Tell whether a slot holds this very point."""

    def _count_ids(self) -> None:
        self._given_ids = Counter(i for i in self.ids if type(i) is not RowNumber and i is not None)

    def _release(self, id: Hashable) -> None:
        if type(id) is not RowNumber and (count := self._given_ids.pop(id, 0)) > 1:
            self._given_ids[id] = count - 1

    # Adding and dropping rows

    def relabel(self, slot: int, code: float, weight: float) -> None:
        self.rows[[Row.TARGET, Row.WEIGHT], slot], self.arrays.cache[Cache.STAGE] = (
            (code, weight),
            0,
        )

    def add(
        self,
        row: bytes,
        code: float,
        weight: float,
        id: Hashable,
        retention: int = HARD,
        heaviest: float = math.inf,
        error: float = 0.0,
    ) -> None:
        """Store a row. One that moves to the memory for it weighs no more than `heaviest` there."""
        slot, moved_to = self.count % self.window_size, -1
        if slot == len(self.ids):
            self._extend(slot)
        elif self.memory_size and self.count >= self.window_size:
            moved_to = self._memory_slot(slot)
        loops.store(self.arrays, row, code, weight, retention, error, moved_to, heaviest)
        if self._given_ids and moved_to < 0:
            self._release(self.ids[slot])
        if type(id) is not RowNumber and id is not None:
            self._given_ids[id] += 1
        self.ids[slot] = id
        self.count += 1

    def _memory_slot(self, slot: int) -> int:
        """Return the slot to which a row moves as it leaves the window, or -1."""
        retention = self.rows.item(_RETENTION, slot)
        if len(self.ids) < self.memory_start + self.memory_size and retention != PEER:
            self._extend(moved_to := max(len(self.ids), self.memory_start))
        elif retention == HARD:
            moved_to = self.memory_start + self._oldest
            self._oldest = (self._oldest + 1) % self.memory_size
        elif (
            retention == SAMPLED and (place := scattered(self.count, self.count)) < self.memory_size
        ):
            moved_to = self.memory_start + place  # Vitter's reservoir
        else:
            return -1
        if self._given_ids:
            self._release(self.ids[moved_to])
        self.ids[moved_to] = self.ids[slot]
        return moved_to

    def _extend(self, slot: int) -> None:
        """Make room for a row in a slot beyond the others."""
        if slot >= self.rows.shape[1]:
            self._link(min(2 * slot + 64, self.memory_start + self.memory_size))
        self.ids += [None] * (slot + 1 - len(self.ids))

    def forget(self, digests: Collection[int]) -> Floats:
        """Remove the rows whose ids have these digests, and all peer rows. Return their `raw`."""
        stays = [id is not None and id_digest(id) not in digests for id in self.ids]
        is_kept, slots = np.array(stays, np.bool_), self.slots()
        if len(gone := self.arrays.raw[slots[~is_kept[slots]]]):
            self._keep(is_kept)
        return gone

    def recode(self, codes: Slots) -> None:
        """Give each class the new code at its old one's place. With -1 its rows are dropped."""
        slots = self.slots()
        self.rows[Row.TARGET, slots] = codes[self.targets().astype(np.int64)]
        self._keep(self.rows[Row.TARGET] >= 0)

    def _keep(self, is_kept: NDArray[np.bool_]) -> None:
        """Keep the marked slots' rows: of the memory's, no more than the newest that fit."""
        window = self.slots(memory=False)
        if not is_kept[window].all():
            window = self.oldest_first()[is_kept[self.oldest_first()]]
            self.count = len(window)
        memory = self.memory_start + np.roll(np.arange(self.memory_rows), -self._oldest)
        memory = memory[is_kept[memory]][::-1][: self.memory_size][::-1]
        gap = np.full(self.memory_start - len(window) if len(memory) else 0, -1)
        sources = np.concatenate([window, gap, memory])
        self._move(sources)
        self.ids = [None if slot < 0 else self.ids[slot] for slot in sources.tolist()]
        self.rows, self._oldest = np.where(sources < 0, 0, self.rows[:, sources]), 0
        self._link(len(sources))
        self._count_ids()

    def restored(self) -> None:
        end = len(self.ids) if self.memory_rows else self.window_rows
        if not (
            self.count >= 0
            and end == len(self.ids) == self.rows.shape[1]
            and 0 <= self._oldest < max(self.memory_rows, 1)
        ):
            raise ValueError("the index's parts do not match")
        self._link(end)
        self._count_ids()
        if self.memory_rows > self.memory_size or (
            self._oldest and self.memory_rows < self.memory_size
        ):
            self._keep(np.ones(end, np.bool_))  # Its size is another now.

    def _blank_arrays(self, capacity: int, raw: Floats, units: Floats) -> IndexArrays:
        """Return arrays with so many slots that hold its rows, but no map and no scaled rows."""
        tiles, held, width = whole_tiles(capacity), len(self.ids), raw.shape[1]
        rows, counts = (
            aligned_zeros((len(Row), TILE * tiles), np.float64),
            np.zeros(len(Count) + tiles, np.int64),
        )
        rows[:, :held], self.rows = self.rows[:, :held], rows
        counts[: Count.MOVED_TO] = self.count, self.window_size, self.memory_start, self.memory_rows
        return IndexArrays(
            rows=rows,
            raw=np.pad(
                raw[:held], [(0, TILE * tiles - len(raw[:held])), (0, 0)], constant_values=np.nan
            ),
            scaled=aligned_zeros((tiles, width, TILE), np.float32),
            units=units,
            counts=counts,
            keys=aligned_zeros((2, TILE * (tiles + 2 + whole_tiles(tiles + 2))), np.int32),
            slots=np.zeros(TILE * tiles, np.int64),
            matrix=np.zeros((0, width, TILE), np.float32),
            mapped=np.zeros((tiles, 0, TILE), np.float32),
            short=np.zeros((0, 0, TILE), np.uint16),
            cache=np.zeros(len(Cache) + width),
            point=np.zeros((3, self.inputs), np.float32),
            distances=aligned_zeros((TILE * tiles,), np.float32),
        )
