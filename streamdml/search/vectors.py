"""Vectors as a ranker holds them: each its own array, which is shared and never changed."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import Rows, State
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, in_row

Vector = NDArray[np.floating[Any]]


def checked(rows: Floats, cosine: bool) -> Floats:
    squares = np.einsum("ij,ij->i", rows, rows)
    is_bad = ~(squares > 0) if cosine else np.isnan(squares)
    if is_bad.any():
        row = int(is_bad.argmax())
        zero = "a zero vector has no direction to compare by cosine"
        reason = "a vector has a missing value" if np.isnan(squares[row]) else zero
        raise in_row(InputError(reason), row, len(rows))
    return rows


def compact(rows: Vector) -> Vector:
    """Return rows in single precision where that loses nothing, as with most embeddings."""
    if rows.dtype == np.float32:
        return rows
    with np.errstate(over="ignore"):
        singles = rows.astype(np.float32)
    return singles if np.array_equal(singles, rows) else rows


def stacked(vectors: Sequence[Vector] | Vector, cosine: bool) -> Floats:
    """Return a new table, with rows of length 1 for `cosine`."""
    rows = np.array(vectors, np.float64)
    if cosine:
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def vector_key(vector: Vector) -> tuple[int]:
    """Return a key for a result that has no id. It is a tuple, and so equals no id."""
    data = vector.astype(np.float64).data
    return (zlib.crc32(data) << 31 ^ zlib.adler32(data),)


class VectorTable:
    """Vectors by number, for a saved state. One that is held in many places is saved once.

    Arrays of other shapes go end to end in one more array, as they would be long as JSON.
    """

    def __init__(self) -> None:
        self._vectors: list[Vector] = []
        self._numbers: dict[int, int] = {}
        self._others, self._end = [np.empty(0)], 0

    @classmethod
    def of(cls, arrays: Mapping[str, Any], width: int) -> Self:
        """Return the table that `add_to` saved."""
        table, rows = cls(), arrays["vectors"]
        if rows.shape[1:] != (width,):
            raise ValueError("its vectors do not fit its features")
        # A view would keep the whole table alive.
        table._vectors = list(rows.rows) if isinstance(rows, Rows) else [row.copy() for row in rows]
        table._others = [arrays["numbers"]]
        return table

    def put(self, vectors: Iterable[Vector | None]) -> list[int]:
        """Return each vector's number, which is -1 for None."""
        numbers, held = [], self._vectors
        for vector in vectors:
            numbers.append(
                -1 if vector is None else self._numbers.setdefault(id(vector), len(held))
            )
            if vector is not None and numbers[-1] == len(held):
                held.append(vector)
        return numbers

    def get(self, numbers: Iterable[int]) -> list[Any]:
        return [None if number == -1 else self._vectors[number] for number in numbers]

    def put_array(self, array: Floats | None) -> list[int] | None:
        """Return where an array starts, and then its shape."""
        if array is None:
            return None
        self._others.append(array.ravel())
        self._end += array.size
        return [self._end - array.size, *array.shape]

    def get_array(self, place: list[int] | None) -> Floats | None:
        if place is None:
            return None
        start, *shape = place
        array: Floats = self._others[0][start : start + math.prod(shape)].reshape(shape).copy()
        return array

    def add_to(self, arrays: dict[str, Any], width: int) -> None:
        arrays.update(vectors=Rows(self._vectors, width), numbers=np.concatenate(self._others))


class Table(Protocol):
    """A part of a ranker that grows with the stream, and so packs its own rows to be saved."""

    def add_to(self, state: State, table: VectorTable) -> None: ...

    def restore(self, state: State, table: VectorTable) -> None: ...
