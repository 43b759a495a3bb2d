"""Conversion of dicts, vectors and frames to rows of floats in a fixed column order."""

import math
import operator
import struct
import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.base import discovery, limits
from streamdml.base.calendar import TimePart, time_values
from streamdml.base.categories import Encoding, Indicator, plain
from streamdml.base.storage import key_from_json, key_to_json
from streamdml.base.validation import frames
from streamdml.base.validation.nesting import require_small_keys
from streamdml.base.validation.values import (
    LARGEST_VALUE,
    Floats,
    as_array,
    is_missing,
    read_number,
    spells_number,
    to_numbers,
)
from streamdml.errors import InputError, brief, in_row

Point = Mapping[Any, Any] | Sequence[Any] | NDArray[Any]


class Features:
    """The columns that a model knows. Immutable, so a refused point leaves no trace.

    `names` is the order in which features were first seen. It is the order that users meet, and
    the one that a plain vector is read in. `columns` is the order of the rows that come out,
    which does not depend on the order of a dict's keys, so neither does rounding.
    Features learned from plain vectors have no names: they are numbered from 0, and never grow.
    A raw column of categories or times is taken in place of the features that stand for it.
    """

    def __init__(
        self,
        names: Iterable[Hashable] = (),
        *,
        columns: Iterable[Hashable] | None = None,
        named: bool = True,
        normalize: bool = False,
    ) -> None:
        self.names = tuple(names)
        self.columns = self.names if columns is None else tuple(columns)
        self.named = named
        self.normalize = normalize
        self.width = len(self.names)
        self.encoding = Encoding(self.names)
        self.positions = {name: position for position, name in enumerate(self.columns)}
        if len(self.positions) != self.width:
            raise InputError("feature names must be distinct")
        self.order = np.array([self.positions[name] for name in self.names], dtype=np.intp)
        self._in_order = self.names == self.columns
        self._pack = struct.Struct(f"{self.width}d").pack
        # With one key an itemgetter returns no tuple.
        quick = self.width > 1 and not normalize
        self._pick = operator.itemgetter(*self.columns) if quick else None
        self._number_places = [
            (n, p) for n, p in self.positions.items() if type(n) not in (Indicator, TimePart)
        ]
        self._first_raw = min(self.encoding.raw, default=None)
        self._category_places = [
            (column, {category: self.positions[name] for category, name in known.items()})
            for column, known in self.encoding.columns.items()
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arguments, as a `Struct` cannot be pickled. Stored pickles name `_made`."""
        options = {"columns": self.columns, "named": self.named, "normalize": self.normalize}
        return _made, (self.names, options)

    def complete_row(self, point: Any) -> Floats | None:
        """Return the row of a point that has just the known features, all finite, and else None.

        This is the fast path of `row`.
        """
        if self._pick is None:
            return None
        if (
            type(point) is np.ndarray
            and point.shape == (self.width,)
            and point.dtype.kind in "biuf"
            and self._in_order
        ):
            row = point.astype(np.float64)
            if np.vdot(row, row) < LARGEST_VALUE**2:
                return row
        elif type(point) in (dict, list) and (packed := self.complete_bytes(point)):
            return np.frombuffer(bytearray(packed))
        return None

    def complete_bytes(self, point: Any) -> bytes | None:
        """Return what `complete_row` does, but as bytes, which are quicker to make."""
        try:
            if type(point) is dict and self._pick is not None:
                if self._first_raw is not None and self._first_raw in point:
                    return self._encoded_bytes(point)
                values = self._pick(point)
            elif type(point) is list and self._pick is not None and self._in_order:
                values = point
            else:
                row = self.complete_row(point) if type(point) is np.ndarray else None
                return None if row is None else row.tobytes()
            if len(point) == self.width and math.hypot(*values) < LARGEST_VALUE:
                return self._pack(*values)
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        return None

    def _encoded_bytes(self, point: dict[Any, Any]) -> bytes | None:
        """Do as `complete_bytes` for raw columns. An unknown category raises `KeyError`."""
        values = [0.0] * self.width
        for name, place in self._number_places:
            values[place] = point[name]
        for column, places in self._category_places:
            values[places[point[column]]] = 1.0
        for column, parts in (times := self.encoding.times).items():
            for name, value in zip(parts, time_values(point[column], column), strict=True):
                values[self.positions[name]] = value
        is_complete = len(point) == len(self._number_places) + len(self._category_places) + len(
            times
        )
        return self._pack(*values) if is_complete and math.hypot(*values) < LARGEST_VALUE else None

    def row(self, point: Any, *, warns: bool = True) -> Floats:
        """Read one point. What is missing becomes NaN, and unknown features are ignored."""
        row = self.complete_row(point)
        if row is not None:
            return row
        if not is_mapping(point):
            return self._read_vectors(_as_vector(point)[None])[0]  # type: ignore[no-any-return]
        if self._first_raw is not None:
            point = self.encoding.applied(point)
        if type(point) is dict and len(point) >= self.width and self.named:
            row = self.complete_row(
                dict(zip(self.columns, map(point.get, self.columns), strict=True))
            )
            if row is not None:
                return row
        row = np.full(self.width, np.nan)
        for name, value in point.items():
            if name in self.positions:
                row[self.positions[name]] = read_number(value, name)
            elif not self.named:
                raise InputError(
                    f"feature {brief(name)} is unknown: this model was made from plain vectors "
                    f"of {self.width} numbers, and has no feature names"
                )
        self._warn_if_all_unknown(point.keys() if warns else ())
        return self._finished(row[None])[0]  # type: ignore[no-any-return]

    def rows(self, points: Any, *, copy: bool = True) -> Floats:
        """Read a frame, a 2-D array or a sequence of points. Only a `copy` is safe to keep."""
        if frames.is_frame(points):
            return self._read_frame(points)
        if not is_sequence(points):
            return self._read_vectors(_as_table(points), copy=copy)
        rows = np.empty((len(points), self.width))
        for position, point in enumerate(points):
            try:
                rows[position] = self.row(point)
            except InputError as error:
                raise in_row(error, position, len(points)) from None
        return rows

    def including(self, points: Any) -> "Features":
        """Return these features and any new ones in `points`, which are as for `rows`.

        Text is a category, unless its feature is numeric already.
        """
        if frames.is_frame(points) and self.named:
            texts = discovery.text_columns(points)
            if texts or self.encoding.raw:
                points = discovery.points_of(points, texts)
        if not (is_sequence(points) and self.named and has_categories(self, points)):
            return self.including_numbers(points)
        features = self
        for place, point in enumerate(points):
            if features.complete_bytes(point):
                continue
            if not (is_mapping(point) and features.named):
                features = features.including_numbers([point])
                continue
            try:
                found = discovery.find(point, features.positions, features.encoding)
            except InputError as error:
                raise in_row(error, place, len(points)) from None
            # A missing value says nothing of its column's kind, and a later point may have text.
            names = [n for n in found.names if n in features.positions or _is_number(points, n)]
            joining = discovery.with_room(features.encoding, found.categories)
            features = features.with_names([names, joining])
        return features

    def including_numbers(self, points: Any) -> "Features":
        """Do as `including`, but take every new name for a numeric feature."""
        if frames.is_frame(points):
            return self.with_names([frames.column_names(points)])
        if not is_sequence(points):
            return self._with_width(_as_table(points).shape[1])
        features = self
        for point in points:
            if features.width or (is_mapping(point) and len(point)):
                break
            if not is_mapping(point):
                features = features._with_width(len(_as_vector(point)))
        return features.with_names(point.keys() for point in points if is_mapping(point))

    def to_json(self) -> dict[str, Any]:
        return self.categories_entry() | {
            "names": [key_to_json(name) for name in self.names],
            "order": self.order.tolist(),
            "named": self.named,
            "normalize": self.normalize,
        }

    def categories_entry(self) -> dict[str, Any]:
        """Return a file's entries for the raw columns, of the kinds that there are."""
        entries = {"categories": self.encoding.to_json(), "times": list(self.encoding.times)}
        return {key: entry for key, entry in entries.items() if entry}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        encoding = Encoding.from_json(saved.get("categories", {}), saved.get("times", ()))
        names = encoding.marked(map(key_from_json, saved["names"]))
        columns = [names[position] for position in np.argsort(saved["order"])]
        return cls(names, columns=columns, named=saved["named"], normalize=saved["normalize"])

    def with_names(self, groups: Iterable[Iterable[Hashable]]) -> "Features":
        """Return these features and the new names of each group, added a group at a time."""
        if not self.named:
            return self
        known, raw = self.positions, self.encoding.raw
        added: dict[Hashable, None] = {}
        columns: list[Hashable] = []
        for names in groups:
            new = [name for name in names if not (name in known or name in added or name in raw)]
            require_small_keys(new, "feature name")
            added.update(dict.fromkeys(new))
            columns += sorted(new, key=canonical)
        if not added:
            return self
        limits.require_within(self.width + len(added), limits.MOST_FEATURES, "features")
        return Features(
            (*self.names, *added), columns=(*self.columns, *columns), normalize=self.normalize
        )

    def published_center(self, center: Floats) -> Floats:
        """Return a metric's centre, from the features' means in the order of `names`.

        It is 0 for a column of one category that is sometimes empty, as empty was read as 0.
        """
        lone = set(self.encoding.lone_names)
        is_lone = np.fromiter((name in lone for name in self.names), np.bool_, self.width)
        return np.where(is_lone & (center < 1), 0.0, center)

    def without(self, names: Collection[Hashable]) -> "Features":
        kept, columns = ([n for n in each if n not in names] for each in (self.names, self.columns))
        return Features(kept, columns=columns, named=self.named, normalize=self.normalize)

    def without_categories(self) -> "Features":
        return self.without(set(self.encoding.names)) if self.encoding.columns else self

    def aligned(self, array: Floats, source: "Features", blank: float) -> Floats:
        """Return an array with these features along its last axis, from one with `source`."""
        if source.columns == self.columns:
            return array
        return realigned(array, self.sources_in(source), blank)

    def sources_in(self, other: "Features") -> NDArray[np.int64]:
        """Return each column's position among the `other` features, or -1."""
        return np.array([other.positions.get(name, -1) for name in self.columns], np.int64)

    def _with_width(self, width: int) -> "Features":
        if self.width or not width:
            return self
        limits.require_within(width, limits.MOST_FEATURES, "features")
        return Features(range(width), named=False)

    def _read_vectors(self, table: NDArray[Any], *, copy: bool = True) -> Floats:
        if table.shape[1] != self.width:
            expected = f" {brief(self.names)}" if self.named and self.width else ""
            raise InputError(
                f"a vector of length {table.shape[1]} does not fit the "
                f"{self.width} features{expected}"
            )
        rows = to_numbers(table, self.names, copy=copy or self.normalize or not self._in_order)
        if not self._in_order:
            rows[:, self.order] = rows.copy()
        return self._finished(rows)

    def _read_frame(self, frame: Any) -> Floats:
        names = frames.column_names(frame)
        if not self.named:
            return self._read_vectors(frames.read_columns(frame, range(len(names))))
        others = set(frames.other_than_numbers(frame)) & self.positions.keys()
        if others or not self.encoding.raw.isdisjoint(names):
            return self.rows(frames.to_dicts(frame))
        self._warn_if_all_unknown(names)
        known = [position for position, name in enumerate(names) if name in self.positions]
        values = frames.read_columns(frame, known)
        rows = np.full((len(values), self.width), np.nan)
        rows[:, [self.positions[names[position]] for position in known]] = values
        return self._finished(rows)

    def _warn_if_all_unknown(self, names: Collection[Hashable]) -> None:
        # This is normal for sparse features, so it is not an error. More often names are misspelt.
        if len(names) and self.positions.keys().isdisjoint(names):
            warnings.warn("none of a point's features is known: all count as missing", stacklevel=1)

    def _finished(self, rows: Floats) -> Floats:
        if self.normalize:
            lengths = np.hypot.reduce(np.nan_to_num(rows), axis=1, keepdims=True)
            if not lengths.all():
                raise InputError("a vector of length zero has no direction to compare by cosine")
            rows /= np.abs(lengths)
        return rows


def has_categories(features: Features, points: Sequence[Any]) -> bool:
    """Tell whether any of the points has text, tags or a time, or one of the raw columns."""
    raw = features.encoding.raw
    return any(
        discovery.is_raw(value) or name in raw
        for point in points
        if is_mapping(point)
        for name, value in point.items()
    )


def _is_number(points: Sequence[Any], name: Hashable) -> bool:
    """Tell whether a feature's first value that is not missing is a number."""
    values = (point.get(name) for point in points if is_mapping(point))
    first = next((each for each in values if not is_missing(each)), None)
    return spells_number(first) if isinstance(first, str) else not discovery.is_raw(first)


def is_one_point(points: Any) -> bool:
    """Tell a single point from a table of them."""
    if frames.is_frame(points):
        return False
    if is_sequence(points):
        return len(points) > 0 and not (is_mapping(points[0]) or _is_vector(points[0]))
    return is_mapping(points) or as_array(points).ndim < 2


def realigned(array: Floats, sources: NDArray[np.int64], blank: float) -> Floats:
    """Return an array whose last axis has the places in `sources`, and `blank` for each -1."""
    table = np.full((*array.shape[:-1], len(sources)), blank)
    table[..., sources >= 0] = array[..., sources[sources >= 0]]
    return table


def _made(names: Iterable[Hashable], options: dict[str, Any]) -> Features:
    return Features(names, **options)


def is_mapping(point: Any) -> bool:
    # A pandas Series is no Mapping, but a row of a frame should be matched by name.
    return hasattr(point, "items") and getattr(point, "ndim", 1) == 1


def _is_vector(point: Any) -> bool:
    return np.iterable(point) and not isinstance(point, str)


def is_sequence(points: Any) -> bool:
    return isinstance(points, list | tuple)


def _as_vector(point: Any) -> NDArray[Any]:
    vector = as_array(point)
    if vector.ndim != 1:
        raise InputError(f"a point is a dict or a 1-D vector, not {brief(point)}")
    return vector


def _as_table(points: Any) -> NDArray[Any]:
    table = as_array(points)
    if table.ndim != 2:
        raise InputError(f"expected a frame, a 2-D array or a list of points, not {brief(points)}")
    return table


def canonical(name: Hashable) -> tuple[str, Any]:
    """Return a sort key for names of any mix of types."""
    name = name.item() if isinstance(name, np.generic) else plain(name)
    return type(name).__name__, name if isinstance(name, str | int | float) else repr(name)
