"""An index of dense rows, and views of it under other maps than the one that is served."""

import functools
import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from streamdml.base.features import realigned
from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled import index as loops
from streamdml.compiled.layout import (
    TILE,
    WIDE,
    Cache,
    Column,
    Count,
    Floats,
    IndexArrays,
    Slots,
    aligned_zeros,
    whole_tiles,
)
from streamdml.online.index.base import SKETCH_SIGNS, Index
from streamdml.online.index.sparse import SparseIndex

_NUMBERS_AT_ONCE = 1 << 16


class View(Saved):
    """A copy of a map, which may lag behind it, and an index's rows under that copy.

    It has only the window's rows, unless it is made with `memory`. If it `is_rough`, it measures
    a wide memory's rows to two or three digits.
    """

    saved = {"components": Array("rank", "width", optional=True)}
    is_diagonal = False

    def __init__(self, *, memory: bool = False, is_rough: bool = False) -> None:
        self.components: Floats | None = None
        self._has_memory, self._is_rough = memory, is_rough
        self._arrays: IndexArrays | None = None

    def replace(self, components: Floats | None) -> None:
        copy = None if components is None else np.array(components, order="C")
        self.components, self._arrays = copy, None

    def follow(self, base: IndexArrays, components: Floats, lag: float) -> IndexArrays:
        """Take on a map if it is further from its own than a share `lag`, and do as `over`."""
        if self.components is None or self.components.shape != components.shape:
            self.replace(components)
        loops.follow(arrays := self.over(base), cast(Floats, self.components), components, lag)
        return arrays

    def over(self, base: IndexArrays) -> IndexArrays:
        """Return an index's arrays, under its own map."""
        if (arrays := self._arrays) is not None and arrays.scaled is base.scaled:
            if arrays.units is base.units:
                return arrays
            arrays = arrays._replace(units=base.units)
        else:
            self._arrays = arrays = None  # so that two are never held at once
            arrays = self._blank(base)
        L = np.empty((0, len(base.units[0]))) if self.components is None else self.components
        loops.follow(arrays, L, L, -1.0)
        self._arrays = arrays
        return arrays

    def _blank(self, base: IndexArrays) -> IndexArrays:
        tiles, width, _ = base.scaled.shape
        rank = width if self.is_diagonal else 0 if self.components is None else len(self.components)
        window = min(tiles, base.counts.item(Count.MEMORY_START) // TILE)
        tiles = tiles if self._has_memory else window
        shape = (1, width, 1) if self.is_diagonal else (whole_tiles(rank), width, TILE)
        short = (tiles - window) * (self._is_rough and rank >= WIDE)
        return base._replace(
            matrix=aligned_zeros(shape, np.float32),
            mapped=aligned_zeros((tiles, rank, TILE), np.float32),
            short=aligned_zeros((short, rank, TILE), np.uint16),
            cache=np.zeros(base.cache.shape),
            point=aligned_zeros((3, TILE * whole_tiles(max(width, rank))), np.float32),
            distances=aligned_zeros((TILE * tiles,), np.float32),
        )

    def squares(self, differences: Floats) -> Floats:
        """Return the squared length of each row under its map."""
        assert self.components is not None
        L = self.components
        images = differences * L if self.is_diagonal else differences @ L.T
        squares: Floats = np.fmin(np.einsum("ij,ij->i", images, images), 1e300)
        return squares


class DiagonalView(View):
    """A view under a weight for each feature."""

    saved = {"components": Array(1, "width", optional=True)}
    is_diagonal = True


class JointRow(NamedTuple):
    """The row of a learner that has words. `texts` are for comparing a pair by its characters."""

    dense: bytes
    words: SparseRow
    texts: tuple[str, ...] = ()


def joint(row: bytes | JointRow) -> JointRow:
    return row if isinstance(row, JointRow) else JointRow(row, SparseRow({}, 0.0, None))


class DenseIndex(Index):
    """An index whose rows are the bytes of their doubles, in the order of the features."""

    saved = {
        "raw": Array("slots", "width", used=lambda index: index.raw[: len(index.ids)]),
        "units": Array(2, "width"),
        "view": Saved,
    }
    locate = staticmethod(bytes)
    words: SparseIndex | None = None  # of the same rows

    def __init__(self, window_size: int, memory_size: int) -> None:
        super().__init__(window_size, memory_size)
        self.raw, self.units = np.empty((0, 0)), np.empty((2, 0))
        self.view = View(memory=True, is_rough=True)
        self._link(0)

    @property
    def inputs(self) -> int:
        return int(self.units.shape[1])

    def join(self, words: SparseIndex) -> None:
        """From now on, take a `JointRow` too, and locate each point in `words` as well."""

        def locate(row: bytes | JointRow) -> bytes:
            words.locate((both := joint(row)).words)
            return both.dense

        vars(self).update(words=words, locate=locate)

    def isolation(self, point: bytes) -> float:
        own = super().isolation(point)
        if self.words is None:
            return own
        other = self.words.isolation(b"")
        return own * other or own + other

    def is_unknown(self, row: Any) -> bool:
        if type(row) is JointRow and row.words.length:
            return False
        values = memoryview(row.dense if type(row) is JointRow else bytes(row)).cast("d")
        if not (self.count and all(map(math.isnan, values))):
            return False
        is_blank = np.isnan(self.raw[slots := self.slots()]).all(axis=1)
        if self.words is not None:
            is_blank &= np.equal(*self.words.entries.ranges[slots].T)
        return not is_blank.any()

    def is_at(self, slot: int, row: Any) -> bool:
        loops.isolation(self.arrays, self.locate(row))  # That measures the distances.
        is_copy, words = (
            self.arrays.distances[slot] <= self.arrays.cache[Cache.ROUNDING],
            joint(row).words,
        )
        return bool(is_copy) and (
            not (self.words and words.length) or self.words.is_at(slot, words)
        )

    def located(self, rows: Any) -> Iterator[tuple[bytes, int]]:
        if self.words is not None:
            yield from ((self.locate(row), 1) for row in rows)
            return
        step = _NUMBERS_AT_ONCE // (rows.shape[1] + 1) + 1
        for start in range(0, len(rows), step):
            yield rows[start : start + step].tobytes(), min(step, len(rows) - start)

    def digest(self, row: Any) -> int:
        if type(row) is JointRow:
            return zlib.crc32(
                ascii(sorted(map(ascii, row.words.entries))).encode(), self.digest(row.dense)
            )
        return zlib.crc32(row.rstrip(b"\0"))  # A category that has joined since adds a 0.

    def sketch(self, row: Any) -> Floats:
        if type(row) is JointRow and self.words is not None:
            return self.sketch(row.dense) + self.words.sketch(row.words)
        loops.isolation(self.arrays, row)
        values = self.arrays.point[loops.SCALED, : self.inputs]
        return values.dot(_sketching(len(values)))  # type: ignore[no-any-return]

    def follow(self, columns: Floats, components: Floats | None, lag: float) -> None:
        """Take on the features' centres and scales, and a map, where they have moved by `lag`."""
        if loops.have_units_moved(self.units, columns, lag):
            self.units = _units(columns)
            self._rescale(self.arrays._replace(units=self.units))
        if components is not None:
            self.arrays = self.view.follow(self.arrays, components, lag)

    def set_features(self, sources: Slots, columns: Floats) -> None:
        """Take on other features. It has no map until it next follows one."""
        self.raw = realigned(self.raw[: len(self.ids)], sources, np.nan)
        self.units = _units(columns)
        self.view.replace(None)
        self.relink()

    def relink(self) -> None:
        """Take in a change that was made to `raw` or `rows` from outside."""
        self._link(self.rows.shape[1])

    def _move(self, sources: Slots) -> None:
        self.raw = np.where(sources[:, None] < 0, np.nan, self.raw[sources])

    def _link(self, capacity: int) -> None:
        arrays = self._blank_arrays(capacity, self.raw, self.units)
        self.raw = arrays.raw
        self._rescale(arrays)

    def _rescale(self, arrays: IndexArrays) -> None:
        loops.rescale(arrays, len(self.ids))
        self.arrays = self.view.over(arrays)


def _units(columns: Floats) -> Floats:
    center = np.where(columns[Column.COUNT] > 0, columns[Column.CENTER], np.nan)
    return np.array([center, columns[Column.SCALE]])


@functools.lru_cache(8)
def _sketching(width: int) -> Floats:
    signs: Floats = SKETCH_SIGNS[np.arange(width) % len(SKETCH_SIGNS)] / (width or 1) ** 0.5
    return signs
