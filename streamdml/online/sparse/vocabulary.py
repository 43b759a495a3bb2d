"""The feature names that a sparse learner knows, each with the number of its column."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress, filterfalse
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.base import discovery, limits, sparse_rows
from streamdml.base.categories import Encoding, Indicator
from streamdml.base.features import canonical
from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage import key_from_json, keys_to_json, typed
from streamdml.base.validation.nesting import require_small_keys
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief
from streamdml.online import witnesses


class Vocabulary:
    """The names, and the raw columns of those that are categories.

    `witnesses` has a column for each name, and then some spare ones.
    One that starts with vectors has their `width`, and its names are column numbers.
    """

    def __init__(self, names: Iterable[Hashable] = (), width: int | None = None) -> None:
        self.places: dict[Hashable, int] = {}
        self.columns: set[Hashable] = set()
        self.width = width
        self._last: tuple[dict[Any, Any], SparseRow | None] = {}, None
        self.witnesses = witnesses.blank(0)
        self.add(names)

    def __len__(self) -> int:
        return len(self.places)

    def add(self, names: Iterable[Hashable]) -> None:
        for name in names:
            self.places[name] = len(self.places)
            self._last = {}, None
            if type(name) is Indicator:
                self.columns.add(name.column)
        if len(self.places) > self.witnesses.shape[1]:
            self.witnesses = np.hstack([self.witnesses, witnesses.blank(len(self.places))])

    def witnessed(self) -> Floats:
        """Return the witnesses without the spare columns, as a view."""
        return self.witnesses[:, : len(self.places)]

    def new_names(self, row: SparseRow) -> list[Hashable]:
        """Return the names that it lacks, in an order that a dict's own does not change."""
        return sorted(filterfalse(self.places.__contains__, row.entries), key=canonical)

    def keeping(self, is_kept: NDArray[np.bool_]) -> Self:
        kept = type(self)(compress(self.places, is_kept), self.width)
        kept.witnessed()[:] = self.witnessed()[:, is_kept]
        return kept

    def read(self, point: Any) -> SparseRow:
        """Check a mapping. Text is a category, unless its feature is numeric.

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
            row = sparse_rows.read(point, self.columns)
        except InputError:
            unknown = {name: value for name, value in point.items() if name not in self.columns}
            found = discovery.find(unknown, self.places, Encoding())
            row = sparse_rows.read(point, {*found.texts, *(point.keys() - unknown.keys())})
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

    def to_json(self) -> dict[str, Any]:
        names = list(self.places)
        encoding = Encoding(names if self.columns else ())
        return {"names": keys_to_json(names), "categories": encoding.to_json(), "width": self.width}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        names = Encoding.from_json(saved["categories"]).marked(map(key_from_json, saved["names"]))
        return cls(names, typed(saved["width"], int | None))  # type: ignore[arg-type]


def _is_same(point: dict[Any, Any], other: dict[Any, Any]) -> bool:
    try:
        return point == other
    except (TypeError, ValueError):  # An array or pandas' NA has no truth value.
        return False


def require_one_form(rows: Sequence[SparseRow]) -> None:
    """Refuse points that a new vocabulary would take one by one, but not together."""
    widths = {row.width for row in rows if row.entries or row.width}
    if len(widths) > 1:
        raise InputError("the points must all be dicts, or all be vectors of one length")
