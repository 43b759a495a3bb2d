"""Reading points in which an absent feature is 0, at a cost that follows their non-zeros."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from streamdml.base.categories import Indicator, as_text, is_tags
from streamdml.base.features import Features, is_mapping, is_one_point, is_sequence
from streamdml.base.validation import frames
from streamdml.base.validation.values import (
    LARGEST_VALUE,
    Floats,
    as_array,
    is_sparse,
    to_number,
    to_numbers,
)
from streamdml.base.words import words_in
from streamdml.errors import InputError, brief, in_row

T = TypeVar("T")


class Vector(dict[Hashable, Any]):
    """The non-zeros of a vector or of a sparse matrix's row, by column number."""

    width: int


class SparseRow(NamedTuple):
    """A checked point."""

    entries: dict[Hashable, float]  # none is 0
    length: float
    width: int | None  # of the vector that it came as

    def cosine(self, other: "SparseRow") -> float:
        a, b = self, other
        shared = a.entries.keys() & b.entries.keys()
        return math.fsum(a.entries[n] / a.length * (b.entries[n] / b.length) for n in shared)


def is_point(points: Any) -> bool:
    """Tell a single point from a table of them."""
    return points.ndim == 1 if is_sparse(points) else is_one_point(points)


def as_mapping(point: Any) -> Any:
    """Return a dict as it is, and a vector or a sparse matrix of one row as a `Vector`."""
    if is_sparse(point):
        table = point.reshape(1, -1) if point.ndim == 1 else point
    elif is_mapping(point):
        return point
    elif (table := as_array(point)[None]).ndim != 2:
        raise InputError(f"a point is a dict, a 1-D vector or a sparse row, not {brief(point)}")
    if table.shape[0] != 1:
        raise InputError(f"a point is one row, and this matrix has {table.shape[0]}")
    return as_mappings(table)[0]


def as_mappings(table: Any) -> list[Any]:
    """Return the points of a sparse matrix, a frame, a 2-D array or a list."""
    if is_sequence(table):
        return [_in_row(as_mapping, point, place, table) for place, point in enumerate(table)]
    if frames.is_frame(table) and not hasattr(table, "sparse"):
        return frames.to_dicts(table)
    if frames.is_frame(table):  # pandas' sparse columns, as River's TFIDF makes
        names = frames.column_names(table)
        rows = as_mappings(table.sparse.to_coo())
        return [{names[column]: value for column, value in row.items()} for row in rows]
    matrix = checked_matrix(table)
    indices, values = matrix.indices.tolist(), matrix.data.tolist()
    vectors = []
    for begin, end in itertools.pairwise(matrix.indptr.tolist()):
        vectors.append(Vector(zip(indices[begin:end], values[begin:end], strict=True)))
        vectors[-1].width = matrix.shape[1]
    return vectors


def checked_matrix(table: Any) -> Any:
    """Return a sparse matrix or a 2-D array as a new CSR array of doubles."""
    from scipy.sparse import csr_array

    table = table if is_sparse(table) else as_array(table)
    if table.ndim != 2:
        raise InputError(f"expected a matrix, a frame or a list of points, not {brief(table)}")
    if not is_sparse(table):
        return csr_array(to_numbers(table, range(table.shape[1])))
    if table.dtype.kind not in "biuf":
        raise InputError(f"a sparse matrix must hold real numbers, not {table.dtype}")
    matrix = csr_array(table, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    for at in np.flatnonzero(np.abs(matrix.data) > LARGEST_VALUE)[:1]:
        row = int(np.searchsorted(matrix.indptr, at, "right")) - 1
        check = functools.partial(to_number, feature=int(matrix.indices[at]))
        _in_row(check, matrix.data[at], row, matrix.indptr[1:])
    return matrix


def read(point: Any, columns: Container[Hashable], known: Container[Hashable]) -> SparseRow:
    """Check a mapping. Its `columns` hold categories, and a missing value is 0.

    A text with spaces, unless it is a `known` category, has a category for each of its words.
    """
    width = point.width if type(point) is Vector else None
    if isinstance(point, dict) and not columns:
        try:
            length = math.hypot(*point.values())
            if length < LARGEST_VALUE:
                return SparseRow({name: float(v) for name, v in point.items() if v}, length, width)
        except (TypeError, ValueError, OverflowError):
            pass
    entries: dict[Hashable, float] = {}
    for name, value in point.items():
        if name in columns:
            categories = list(map(as_text, value if (are_tags := is_tags(value)) else [value]))
            if not are_tags and " " in (text := categories[0]) and f"{name}={text}" not in known:
                categories = words_in(text)
            for category in filter(None, categories):
                entries[Indicator(name, category)] = 1.0
        elif (number := to_number(value, name)) and not math.isnan(number):
            entries[name] = number
    return SparseRow(entries, math.hypot(*entries.values()), width)


def each_read(reader: Callable[[Any], T], table: Any) -> list[T]:
    """Read each point of a table with `reader`, and name the row of any that is refused."""
    points = as_mappings(table)
    return [_in_row(reader, point, place, points) for place, point in enumerate(points)]


def known_entries(
    features: Features, table: Any, by_number: bool
) -> list[tuple[list[int], Floats]]:
    """Return the places and values of each point's non-zeros, less those of unknown names.

    With `by_number`, features that are named by whole numbers are a sparse matrix's columns.
    """
    known, columns = features.positions, features.encoding.columns
    by_number = by_number and any(map(is_sparse, table if is_sequence(table) else [table]))
    by_number = by_number and features.named and type(next(iter(known), 0)) is int

    def entries(point: Any) -> tuple[list[int], Floats]:
        if type(point) is Vector and not by_number:
            if point.width != features.width:
                raise InputError(
                    f"a vector of length {point.width} does not fit the {features.width} features"
                )
            return cast(list[int], list(point)), np.array(list(point.values()))
        given = {name: value for name, value in point.items() if name in known or name in columns}
        if len(given) < len(point) and not features.named:
            raise InputError(f"this metric has no feature names: give it {features.width} numbers")
        row = {known[n]: v for n, v in read(given, columns, known).entries.items() if n in known}
        return list(row), np.array(list(row.values()))

    return each_read(entries, table)


def _in_row(function: Any, value: Any, row: int, rows: Any) -> Any:
    try:
        return function(value)
    except InputError as error:
        raise in_row(error, row, len(rows)) from None
