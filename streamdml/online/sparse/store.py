"""A sparse learner's arrays: its columns and its stored rows, and how they grow and shrink."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamdml.base.storage import State, grown, matching
from streamdml.compiled import sparse as loops
from streamdml.compiled.layout import TILE, Floats, Singles, Slots, aligned_zeros, whole_tiles
from streamdml.compiled.sparse import SparseArrays, Total
from streamdml.compiled.vote import CLASS_HEADER, INVERSE_SCALE, LABEL, Count, VoteArrays
from streamdml.online.vote import blank_arrays, first_weights

_STEP_ROWS = 1 + loops.OWN + loops.OTHERS
_SPARE_ENTRIES = 4096
_ROWS = int(Count.ROWS)


class Stored(NamedTuple):
    """Some stored rows: the window's, and then the memory's."""

    entries: Any  # a CSR array
    votes: Floats  # (2, n): each one's label and weight
    mapped: NDArray[np.int8]  # (n, k), which may lag behind L

    def pick(self, places: Slots) -> Self:
        return type(self)(self.entries[places], self.votes[:, places], self.mapped[places])


class Store:
    """The arrays of the compiled loops. Entries from `used` on are free, for an event's points."""

    def __init__(self, rank: int, window_size: int) -> None:
        self.rank, self.window_size, self.used = rank, window_size, 0
        totals = np.zeros(len(Total))
        totals[Total.THRESHOLD] = 0.5
        self.arrays = SparseArrays(
            np.zeros((0, rank), np.float32),
            np.zeros((0, 3)),
            np.zeros(0, np.int32),
            np.zeros(0, np.float32),
            np.zeros((0, 2), np.int64),
            np.zeros((0, rank, TILE), np.int8),
            totals,
            np.zeros(0, np.float32),
            np.zeros((2, 0), np.float32),
            aligned_zeros((2 + _STEP_ROWS, rank), np.float32),
            np.zeros((_STEP_ROWS, 3), np.int64),
            np.zeros((3, _STEP_ROWS)),
        )
        self.vote = self._blank_vote(0, first_weights(), np.zeros((0, CLASS_HEADER + 2 * rank + 2)))
        self.vote.counts[Count.WINDOW_SIZE] = window_size

    def _blank_vote(self, tiles: int, weights: Floats, classes: Floats) -> VoteArrays:
        vote = blank_arrays(np.zeros((0, self.rank)), 0, tiles, weights, classes)
        vote.features[INVERSE_SCALE] = np.sqrt(self.rank) / 2
        return vote

    # Rows

    @property
    def rows(self) -> int:
        """How many have been stored in the window, since the last were forgotten."""
        return int(self.vote.counts.item(_ROWS))

    @property
    def window_rows(self) -> int:
        return min(self.rows, self.window_size)

    def slots(self) -> Slots:
        start, count = self.vote.counts[[Count.MEMORY_START, Count.MEMORY_ROWS]]
        return np.r_[: self.window_rows, start : start + count]  # type: ignore[no-any-return]

    def codes(self) -> Slots:
        return np.array(self.vote.rows[LABEL, self.slots()], np.int64)

    def entries(self) -> Any:
        """Return the stored rows as a CSR array."""
        arrays, ranges = self.arrays, self.arrays.ranges[self.slots()]
        lengths = ranges[:, 1] - ranges[:, 0]
        starts = np.r_[0, np.cumsum(lengths)]
        picked = np.arange(starts[-1]) + np.repeat(ranges[:, 0] - starts[:-1], lengths)
        parts = arrays.values[picked], arrays.indices[picked], starts
        return csr_array(parts, shape=(len(ranges), len(arrays.columns)))

    def stored(self) -> Stored:
        tiles, lanes = np.divmod(slots := self.slots(), TILE)
        return Stored(self.entries(), self.vote.rows[:, slots], self.arrays.mapped[tiles, :, lanes])

    def refill(self, stored: Stored, rows: int, classes: Floats) -> None:
        """Hold just these rows, after so many `rows` in the window, with room for some more."""
        in_window = min(rows, self.window_size)
        in_memory = len(stored.mapped) - in_window
        start = TILE * whole_tiles(min(2 * in_window + 1, self.window_size))
        tiles = whole_tiles(start + 2 * in_memory + 1)
        vote = self._blank_vote(tiles, self.vote.weights, classes)
        vote.counts[:] = self.vote.counts
        vote.counts[[Count.ROWS, Count.MEMORY_START, Count.MEMORY_ROWS]] = rows, start, in_memory
        self.vote = vote
        slots = self.slots()
        mapped = aligned_zeros((tiles, self.rank, TILE), np.int8)
        vote.rows[:, slots], mapped[slots // TILE, :, slots % TILE] = stored[1:]
        cosines = aligned_zeros((2, TILE * tiles), np.float32)
        self.arrays = self.arrays._replace(mapped=mapped, cosines=cosines)
        self._pack(stored.entries, 0)

    def make_room(self, code: int) -> None:
        """Make sure that the window and the memory can take a row of this class."""
        classes, (rows, size, start, in_memory, *_) = self.vote.classes, self.vote.counts.tolist()
        if code >= len(classes):
            classes = np.pad(classes, [(0, code // 4 + 4), (0, 0)])
        has_slots = rows % size < start < self.vote.rows.shape[1] - in_memory
        if not has_slots or classes is not self.vote.classes:
            self.refill(self.stored(), self.rows, classes)

    def place(self, rows: Sequence[Sequence[tuple[int, float]]]) -> int:
        """Put an event's rows in the free entries and in `step_rows`. Return where they end."""
        self._reserve(sum(map(len, rows)))
        arrays, end = self.arrays, self.used
        indices, values, step_rows = arrays.indices.data, arrays.values.data, arrays.step_rows.data
        for number, entries in enumerate(rows):
            step_rows[number, 0] = end
            for place, value in entries:  # For short rows this is quicker than a slice.
                indices[end], values[end] = place, value  # type: ignore[call-overload]
                end += 1
            step_rows[number, 1] = end
        return end

    def _reserve(self, entries: int) -> None:
        """Make sure that so many entries are free, by dropping those of rows that have left."""
        if self.used + entries > len(self.arrays.values):
            self._pack(self.entries(), entries)

    def _pack(self, entries: Any, wanted: int) -> None:
        room = (0, entries.nnz + wanted + _SPARE_ENTRIES)
        ranges = np.zeros((self.vote.rows.shape[1], 2), np.int64)
        ranges[self.slots()] = np.c_[entries.indptr[:-1], entries.indptr[1:]]
        indices, values = np.pad(entries.indices.astype(np.int32), room), np.pad(entries.data, room)
        # In one step, as a query may do this, and no journal would mend an interrupt.
        arrays = self.arrays._replace(indices=indices, values=values, ranges=ranges)
        vars(self).update(arrays=arrays, used=int(entries.nnz))

    # Columns

    def add_columns(self, start: int, columns: NDArray[Any]) -> None:
        end, arrays = start + len(columns), self.arrays
        if end > len(arrays.columns):
            self._set_columns(arrays.columns[:start], arrays.names[:start], end + end // 2 + 64)
        self.arrays.columns[start:end] = columns

    def keep_columns(self, is_kept: NDArray[np.bool_]) -> None:
        """Drop the other names, from the stored rows too."""
        places = np.flatnonzero(is_kept)
        entries, names = self.entries()[:, places], self.arrays.names[places]
        entries.sort_indices()
        self._set_columns(self.arrays.columns[places], names, len(is_kept))
        self._pack(entries, 0)

    def _set_columns(self, columns: Singles, names: Floats, room: int) -> None:
        table = aligned_zeros((room, self.rank), np.float32)
        table[: len(columns)] = columns
        names = np.pad(names, [(0, room - len(names)), (0, 0)])
        scattered = np.zeros(room, np.float32)
        self.arrays = self.arrays._replace(columns=table, names=names, scattered=scattered)

    # Saving

    def add_to(self, state: State, width: int, classes: int) -> None:
        (entries, votes, mapped), arrays = self.stored(), self.arrays
        state.values["rows"] = self.rows
        state.arrays.update(
            columns=arrays.columns[:width],
            names=arrays.names[:width],
            totals=arrays.totals,
            starts=entries.indptr.astype(np.int64),
            indices=entries.indices.astype(np.int32),
            values=entries.data,
            votes=votes,
            mapped=mapped,
            weights=self.vote.weights,
            classes=self.vote.classes[:classes],
        )

    def restore(self, state: State, width: int, classes: int, held: int) -> None:
        """Restore a state with so many names, classes and rows. Wrong shapes are refused."""

        def saved(name: str, dtype: type[np.generic], *shape: int) -> NDArray[Any]:
            return matching(state.arrays, name, np.broadcast_to(np.zeros((), dtype), shape))

        count, rank = len(state.arrays["values"]), self.rank
        parts = saved("values", np.float32, count), saved("indices", np.int32, count)
        entries: Any = csr_array((*parts, saved("starts", np.int64, held + 1)), shape=(held, width))
        entries.check_format()
        votes = saved("votes", np.float64, 2, held)
        if not np.isin(votes[LABEL], range(classes)).all():
            raise ValueError("the stored rows' parts do not match")
        columns = saved("columns", np.float32, width, rank)
        self._set_columns(columns, saved("names", np.float64, width, 3), width)
        self.arrays.totals[:] = grown(state.arrays, "totals", self.arrays.totals, 0)
        self.vote.weights[:] = grown(state.arrays, "weights", self.vote.weights, 1)
        self.vote.counts[Count.CLASSES] = classes
        self.refill(
            Stored(entries, votes, saved("mapped", np.int8, held, rank)),
            state.values["rows"],
            saved("classes", np.float64, classes, self.vote.classes.shape[1]).copy(),
        )
