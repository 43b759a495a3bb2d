"""An index of sparse rows."""

import copy
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage.saved import Array
from streamdml.compiled import sparse as loops
from streamdml.compiled.layout import TILE, Floats, Slots, aligned_zeros, whole_tiles
from streamdml.compiled.sparse import Entries, SparseArrays
from streamdml.online.index.base import SKETCH_SIGNS, Index
from streamdml.online.schema.vocabulary import Vocabulary

STEP_ROWS = 1 + loops.OWN + loops.OTHERS
_SAME_POINT = 0.95  # a cosine, as TF-IDF's weights will have moved
_SPARE_ENTRIES = 4096


class SparseIndex(Index):
    """An index whose rows are ranges of entries. Those from `_used` on are for an event's points.

    Its mapped rows lag behind the map, each by its own amount, and so they are saved.
    """

    saved = {
        "_starts": Array(
            None, dtype=np.int64, used=lambda index: index.table().indptr.astype("i8")
        ),
        "_indices": Array("entries", dtype=np.int32, used=lambda i: i.table().indices.astype("i4")),
        "_values": Array("entries", dtype=np.float32, used=lambda index: index.table().data),
        "_mapped": Array("slots", "rank", dtype=np.int8, used=lambda index: index.mapped_rows()),
    }
    entries: Entries
    _used: int
    map: SparseArrays  # Its embedding sets this.

    def __init__(
        self, vocabulary: Vocabulary, rank: int, window_size: int, memory_size: int, is_plain: bool
    ) -> None:
        super().__init__(window_size, memory_size)
        self._vocabulary, self._is_plain = vocabulary, is_plain
        self._measured: SparseRow | None = None  # the point that the work space is filled for
        # The rows as a state has them. They are emptied once `entries` has been made.
        self._starts, self._indices = np.zeros(1, np.int64), np.zeros(0, np.int32)
        self._values, self._mapped = np.zeros(0, np.float32), np.zeros((0, rank), np.int8)
        self.restored()

    @property
    def inputs(self) -> int:
        return int(self._mapped.shape[1])

    def take_slots_of(self, other: Index) -> None:
        """Hold the rows of another index, as a new one, with no entries in any."""
        for name in Index.saved:
            setattr(self, name, copy.copy(getattr(other, name)))
        self.rows, count = self.rows[:, : len(self.ids)], len(self.ids)
        self._starts, self._mapped = (
            np.zeros(count + 1, np.int64),
            np.zeros((count, self.inputs), np.int8),
        )
        self.restored()

    def locate(self, row: SparseRow) -> bytes:
        if self._measured is not row:
            self._measured, end = None, self.place([row])
            loops.measure(self.map, self.entries, self.arrays, self._used, end, self._is_plain)
            self._measured = row
        return b""

    def located(self, rows: Sequence[SparseRow]) -> Iterator[tuple[bytes, int]]:
        return ((self.locate(row), 1) for row in rows)

    def digest(self, row: SparseRow) -> int:
        return zlib.crc32(self.sketch(row).astype(np.float32).tobytes())

    def sketch(self, row: SparseRow) -> Floats:
        row = self._vocabulary.units.applied(row)
        places = [zlib.crc32(ascii(name).encode()) for name in row.entries]
        signs = SKETCH_SIGNS[np.array(places, np.int64) % len(SKETCH_SIGNS)]
        return np.array([*row.entries.values()]) / (row.length or 1) @ signs  # type: ignore[no-any-return]

    def is_at(self, slot: int, row: SparseRow) -> bool:
        self.locate(row)
        return bool(self.entries.cosines[loops.EXACT, slot] > _SAME_POINT)

    def drop_point(self) -> None:
        """Have the last point measured again, as the map has changed."""
        self._measured = None

    def add(self, row: Any, *details: Any) -> None:
        super().add(b"", *details)
        self._measured, end = None, self.place([row])
        loops.store(self.map, self.entries, self.arrays, self._used, end)
        self._used = end

    def place(self, points: Sequence[SparseRow]) -> int:
        """Put an event's points in the free entries and in `step_rows`. Return where they end."""
        rows = list(map(self._vocabulary.known, points))
        if self._used + (wanted := sum(map(len, rows))) > len(self.entries.values):
            self._pack(self.entries, self.table(), wanted)  # This drops the rows that have left.
        entries, end = self.entries, self._used
        indices, values, steps = entries.indices.data, entries.values.data, entries.step_rows.data
        for number, known in enumerate(rows):
            steps[number, 0] = end
            for place, value in known:  # For short rows this is quicker than a slice.
                indices[end], values[end] = place, value  # type: ignore[call-overload]
                end += 1
            steps[number, 1] = end
        return end

    def table(self) -> Any:
        """Return each slot's row, as a CSR array."""
        entries, ranges = self.entries, self.entries.ranges[: len(self.ids)]
        lengths = ranges[:, 1] - ranges[:, 0]
        starts = np.r_[0, np.cumsum(lengths)]
        picked = np.arange(starts[-1]) + np.repeat(ranges[:, 0] - starts[:-1], lengths)
        parts = entries.values[picked], entries.indices[picked], starts
        return csr_array(parts, shape=(len(ranges), len(self._vocabulary)))

    def mapped_rows(self) -> NDArray[np.int8]:
        tiles, lanes = np.divmod(np.arange(len(self.ids)), TILE)
        rows: NDArray[np.int8] = self.entries.mapped[tiles, :, lanes]
        return rows

    def keep_names(self, is_kept: NDArray[np.bool_]) -> None:
        """Drop the other names from the rows. The vocabulary must still have them."""
        table = self.table()[:, np.flatnonzero(is_kept)]
        table.sort_indices()
        self._pack(self.entries, table, 0)

    def rescale(self, factors: Mapping[int, float]) -> None:
        """Multiply the values at some places, and scale each row to a length of 1 again."""
        table, all_factors = self.table(), np.ones(len(self._vocabulary))
        all_factors[list(factors)] = list(factors.values())
        values, rows = table.data * all_factors[table.indices], table.tocoo().row
        lengths = np.sqrt(np.bincount(rows, values**2))[rows]
        table.data = (values / np.where(lengths > 0, lengths, 1)).astype(np.float32)
        self._pack(self.entries, table, 0)

    def restored(self) -> None:
        parts = self._values, self._indices, self._starts
        table: Any = csr_array(parts, shape=(len(self._mapped), len(self._vocabulary)))
        table.check_format()
        self._fill(table, self._mapped)
        self._values, self._indices = self._values[:0].copy(), self._indices[:0].copy()
        self._mapped = self._mapped[:0].copy()
        super().restored()

    def _move(self, sources: Slots) -> None:
        table, is_held = self.table()[sources], sources >= 0
        table.data *= np.repeat(is_held, np.diff(table.indptr))
        table.eliminate_zeros()
        self._fill(table, self.mapped_rows()[sources] * is_held[:, None])

    def _link(self, capacity: int) -> None:
        self._fill(self.table(), self.mapped_rows(), whole_tiles(capacity))
        self.arrays = self._blank_arrays(capacity, np.empty((0, 0)), np.empty((2, 0)))

    def _fill(self, table: Any, rows: NDArray[np.int8], tiles: int = 0) -> None:
        """Hold just these rows, with their mapped forms, in at least so many tiles."""
        slots, tiles = np.arange(len(rows)), max(tiles, whole_tiles(len(rows)))
        mapped = aligned_zeros((tiles, rows.shape[1], TILE), np.int8)
        mapped[slots // TILE, :, slots % TILE] = rows
        cosines = aligned_zeros((2, TILE * tiles), np.float32)
        room = mapped, cosines, np.zeros((STEP_ROWS, 3), np.int64)
        self._pack(Entries(table.indices, table.data, slots, *room), table, 0)
        self._measured = None

    def _pack(self, entries: Entries, table: Any, wanted: int) -> None:
        room = (0, table.nnz + wanted + _SPARE_ENTRIES)
        ranges = np.zeros((entries.cosines.shape[1], 2), np.int64)
        ranges[: table.shape[0]] = np.c_[table.indptr[:-1], table.indptr[1:]]
        indices, values = np.pad(table.indices.astype(np.int32), room), np.pad(table.data, room)
        # In one step, as a query may do this, and no journal would mend an interrupt.
        entries = entries._replace(indices=indices, values=values, ranges=ranges)
        vars(self).update(entries=entries, _used=int(table.nnz))
