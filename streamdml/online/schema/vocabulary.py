"""The schema of sparse rows: the names that are known, each with the number of its column."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, filterfalse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base import discovery, limits, sparse_rows
from streamdml.base.categories import Encoding, Indicator
from streamdml.base.features import Features, canonical
from streamdml.base.metric import Metric, features_of
from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage import key_from_json, keys_to_json
from streamdml.base.storage.saved import Array, Codec, Saved
from streamdml.base.validation.nesting import require_small_keys
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief
from streamdml.online.schema import witnesses
from streamdml.online.schema.base import Batch, Plan, Schema
from streamdml.online.schema.units import Units


def _names_to_json(names: Collection[Hashable]) -> dict[str, Any]:
    categories = [name for name in names if type(name) is Indicator]
    return {"names": keys_to_json(list(names)), "categories": Encoding(categories).to_json()}


def _names_from_json(saved: Mapping[str, Any]) -> dict[Hashable, int]:
    names = Encoding.from_json(saved["categories"]).marked(map(key_from_json, saved["names"]))
    return {name: place for place, name in enumerate(names)}


class Vocabulary(Schema):
    """The names, and the raw columns of those that are categories.

    `witnesses` has a column for each name, and then some spare ones.
    One that starts with vectors has their `width`, and its names are column numbers.
    """

    saved = {
        "places": Codec(_names_to_json, _names_from_json),
        "width": int | None,
        "witnesses": Array(witnesses.MOST, "names", used=lambda own: own.witnessed()),
        "units": Saved,
    }
    needs_witnesses = True
    is_point, single = staticmethod(sparse_rows.is_point), staticmethod(lambda row: row)

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.places: dict[Hashable, int] = {}
        self.width: int | None = None
        self.witnesses, self.units = witnesses.blank(0), Units()
        self.restored()

    def restored(self) -> None:
        if len(self.places) != self.witnesses.shape[1]:
            raise ValueError("the witnesses do not match the names")
        self.columns = {name.column for name in self.places if type(name) is Indicator}
        self._drop_last()

    def _drop_last(self) -> None:
        self._last: tuple[dict[Any, Any], SparseRow | None] = {}, None
        self._last_known: tuple[SparseRow | None, list[tuple[int, float]]] = None, []

    @property
    def features(self) -> Features:
        return Features(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def add(self, names: Iterable[Hashable]) -> None:
        for name in names:
            self.places[name] = len(self.places)
            if type(name) is Indicator:
                self.columns.add(name.column)
        self._drop_last()
        if len(self.places) > self.witnesses.shape[1]:
            self.witnesses = np.hstack([self.witnesses, witnesses.blank(len(self.places))])

    def witnessed(self) -> Floats:
        """Return the witnesses without the spare columns, as a view."""
        return self.witnesses[:, : len(self.places)]

    def new_names(self, row: SparseRow) -> list[Hashable]:
        """Return the names that it lacks, in an order that a dict's own does not change."""
        return sorted(filterfalse(self.places.__contains__, row.entries), key=canonical)

    def keep(self, is_kept: NDArray[np.bool_]) -> None:
        self.witnesses, names = self.witnessed()[:, is_kept], list(compress(self.places, is_kept))
        self.places.clear()
        self.places.update(zip(names, range(len(names)), strict=True))
        self.units.keep(self.places)
        self.restored()

    def known(self, row: SparseRow) -> list[tuple[int, float]]:
        """Return the places and values of a row's known names, in order, for a length of 1."""
        last, known = self._last_known
        if row is not last:
            places, (entries, length, _) = self.places, self.units.applied(row)
            known = sorted([(places[n], v / length) for n, v in entries.items() if n in places])
            self._last_known = row, known
        return known

    def learn_units(self, row: SparseRow) -> dict[int, float]:
        """Return the factor by which the values at each place have changed, if they have."""
        if not (factors := self.units.learn(row)):
            return {}
        self._drop_last()
        return {self.places[name]: factor for name, factor in factors.items()}

    def witness_row(self, row: SparseRow, digest: int, times: int = 1) -> None:
        table = self.witnesses
        if places := [place for place, _ in self.known(row) if not table.item(-1, place)]:
            witnesses.add(table, places, digest, times)

    def witness_events(self, events: Any) -> None:
        for row in (row for points in events for row in points):
            self.witness_row(row, witnesses.LASTING)

    # Reading

    def query(self, x: Any) -> SparseRow:
        return self._read_mapping(x if type(x) is dict else sparse_rows.as_mapping(x))

    complete = query

    def queries(self, X: Any) -> list[SparseRow]:
        return sparse_rows.each_read(self._read_mapping, X)

    def read_event(self, points: Any, now: int) -> tuple[list[SparseRow], Plan | None]:
        self._require_one_form(rows := list(map(self.query, points)))
        return rows, None

    def read_batch(self, tables: list[Any], now: int) -> Batch:
        read = list(map(self.queries, tables))
        self._require_one_form([row for rows in read for row in rows])
        return Batch(read)

    def paired(
        self, first: Any, second: Any, used: NDArray[np.intp]
    ) -> Iterator[tuple[Any, Any, int]]:
        return (([place], [(first[place], second[place])], 0) for place in used.tolist())

    def read_metric(self, metric: Metric, now: int) -> tuple[SparseRow, Floats]:
        """Return a row of the metric's names, and their columns."""
        if not metric.sparse or len(metric.components) != self._rank:
            raise InputError(f"its components are not this learner's: it has {self._rank}")
        features, used = features_of(metric), np.count_nonzero(metric.components, axis=0) > 0
        if now:  # A name that it has lost since may be a forgotten row's.
            used &= np.array([name in self.places for name in features.names], np.bool_)
        names = dict.fromkeys(compress(features.names, used), 1.0)
        row = SparseRow(names, 1.0, None if features.named else features.width)
        return row, metric.components.T[used] * np.c_[list(map(self.units.of, names))]

    def _read_mapping(self, point: Any) -> SparseRow:
        """Check a mapping. Text is a category or words, unless its feature is numeric.

        A dict that is read twice running, to be predicted and then learned, gives the same object.
        """
        last, row = self._last
        if row is None or type(point) is not dict or not _is_same(point, last):
            row = self._read(point)
            if type(point) is dict:
                self._last = point.copy(), row
        return row

    def _read(self, point: Any) -> SparseRow:
        try:
            row = sparse_rows.read(point, self.columns, self.places)
        except InputError:
            unknown = {name: value for name, value in point.items() if name not in self.columns}
            found = discovery.find(unknown, self.places, Encoding())
            row = sparse_rows.read(
                point, {*found.texts, *found.digits, *(point.keys() - unknown.keys())}, self.places
            )
        limits.require_within(len(row.entries), limits.MOST_FEATURES // 4, "non-zeros in a row")
        if row.width is None:
            require_small_keys([n for n in row.entries if n not in self.places], "feature name")
        self._check_form(row)
        return row

    def _check_form(self, row: SparseRow) -> None:
        if self.width is None:
            if row.width is not None and type(next(iter(self.places), 0)) is not int:
                raise InputError("this learner has named features, so it takes dicts, not vectors")
        elif row.width is None:
            for name in row.entries:
                if not (isinstance(name, int | np.integer) and 0 <= name < self.width):
                    raise InputError(
                        f"feature {brief(name)} is unknown: this model was made from plain vectors "
                        f"of {self.width} numbers, and has no feature names"
                    )
        elif row.width != self.width:
            raise InputError(
                f"a vector of length {row.width} does not fit the {self.width} features"
            )

    def _require_one_form(self, rows: Sequence[SparseRow]) -> None:
        """Refuse points that a new vocabulary would take one by one, but not together."""
        if not self.places and len({row.width for row in rows if row.entries or row.width}) > 1:
            raise InputError("the points must all be dicts, or all be vectors of one length")


def _is_same(point: dict[Any, Any], other: dict[Any, Any]) -> bool:
    try:
        return point == other
    except (TypeError, ValueError):  # An array or pandas' NA has no truth value.
        return False
