"""Vectors as a ranker holds them: each its own array, which is shared and never changed."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.errors import InputError, in_row
from streamdml.validation.values import Floats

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


def compact(rows: Floats) -> Vector:
    """Return rows in single precision where that loses nothing, as with most embeddings."""
    with np.errstate(over="ignore"):
        singles = rows.astype(np.float32)
    return singles if np.array_equal(singles, rows) else rows


def stacked(vectors: Sequence[Vector] | Vector, cosine: bool) -> Floats:
    """Return a new table, with rows of length 1 for `cosine`."""
    rows = np.array(vectors, np.float64)
    if cosine:
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


class VectorTable:
    """Vectors by number, for a saved state. One that is held in many places is saved once."""

    def __init__(self, table: Iterable[Vector] = ()) -> None:
        self._vectors = [row.copy() for row in table]  # A view would keep the whole table alive.
        self._numbers: dict[int, int] = {}

    def put(self, vectors: Iterable[Vector]) -> list[int]:
        numbers = []
        for vector in vectors:
            numbers.append(self._numbers.setdefault(id(vector), len(self._vectors)))
            if numbers[-1] == len(self._vectors):
                self._vectors.append(vector)
        return numbers

    def get(self, numbers: Iterable[int]) -> list[Vector]:
        return [self._vectors[number] for number in numbers]

    def stacked(self, width: int) -> Vector:
        return np.array(self._vectors) if self._vectors else np.empty((0, width))
