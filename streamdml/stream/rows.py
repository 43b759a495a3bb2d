"""A table as a source of events."""

import functools
import logging
from typing import Any, Literal

from streamdml.base import limits
from streamdml.base.calendar import TimePart
from streamdml.base.categories import Encoding, Indicator
from streamdml.base.features import Features
from streamdml.base.model.events import Labeled, Unlabeled
from streamdml.base.validation.labels import CURE
from streamdml.base.validation.values import to_number
from streamdml.errors import InputError, brief
from streamdml.stream.blocks import BlockReader
from streamdml.stream.codec import CATEGORIES
from streamdml.stream.order import ClassOrder
from streamdml.stream.sparse_rows import encode_labeled, encode_sparse
from streamdml.tables.points import LabelReader, PointReader, TargetReader, category_in, loosely
from streamdml.tables.reading import Reading
from streamdml.tables.roles import assign_roles, holds_fractions, is_measured
from streamdml.tables.source import InputFile
from streamdml.tables.table import Row, Rows, Table, WeightedRow
from streamdml.tables.vectors import spread_vectors

_log = logging.getLogger("streamdml")

# With "partial", a row whose label is empty is an unlabeled event. "optional" also allows a table
# with no label column, and so never takes the last column for one.
# With "numbers" each is a regression's target, and with "as found" only where many are fractions.
Labels = Literal["needed", "partial", "optional", "numbers", "as found"]


class LabeledRows:
    """A table's rows as a source, with one event for each row.

    The categories are those that are `known`, those of the first rows, and any that come later.
    """

    def __init__(
        self, file: InputFile, table: Table, reading: Reading, labels: Labels, known: Features
    ) -> None:
        self._table, self._needs_label = table, labels not in ("partial", "optional")
        spread_vectors(table, reading, list(map(str, raw_columns(known))))
        label, numbers, categories, times, texts = assign_roles(
            table, reading, known, needs_label=labels != "optional", any_numbers=labels == "numbers"
        )
        self.columns: dict[str, Any] = {
            "label": label,
            "features": numbers + categories + times + texts,
        }
        self.order = ClassOrder()
        self._numbers, self._label = numbers, table.columns.get(label or "")
        if labels == "as found" and label and holds_fractions(table, label):
            _log.warning("column %s has many fractions, so its labels are numbers", brief(label))
            labels = "numbers"
        if labels == "needed" and label and is_measured(table, label):
            raise InputError(
                f"column {brief(label)} of {table.name} holds measurements, and each would be a "
                f"class: {CURE}"
            )
        self._labels = TargetReader(table.notation) if labels == "numbers" else LabelReader()
        positions = {name: table.columns[name] for name in numbers}
        self._points = PointReader(
            table.notation,
            positions,
            {name: table.columns[name] for name in categories},
            {name: table.columns[name] for name in times},
            {name: table.columns[name] for name in texts},
        )
        self._warn_once = functools.cache(_log.warning)
        self._spellings: dict[tuple[str, str], str] = {}
        self._encoding, self._taken = Encoding.from_json({}, times), set(table.columns)
        for name in categories:
            self._encoding.columns[name] = dict(known.encoding.columns.get(name, {}))
            cells = table.cells_at(table.columns[name])
            found = set(filter(None, map(category_in, cells)))
            if "NA" in cells and "NA" not in found and all(each.isupper() for each in found):
                _log.warning("in column %s, NA counts as missing, not as a category", brief(name))
            limits.require_within(
                len(found), limits.MOST_CATEGORIES, f"categories of {brief(name)}"
            )
            for category in sorted(found):
                self._admit(name, category)
        limits.require_within(len(self.features), limits.MOST_FEATURES, "features")
        self.blocks: BlockReader | None = None
        # A pipe may pause, and the rows that have come must not wait for a block to fill.
        if file.size and self._label is not None and not (categories or times or texts):
            self.blocks = BlockReader(
                file, table.notation, positions, self._label, self._labels, self.order
            )

    @property
    def features(self) -> list[str]:
        times = (name for parts in self._encoding.times.values() for name in parts)
        return [*self._numbers, *self._encoding.names, *times]

    def __iter__(self) -> Rows:
        if self._label is None:
            yield from self._table
            return
        meet, position = self._labels.meet, self._label
        for numbered in self._table:
            if isinstance(row := numbered[1], list):
                meet(row[position])
            yield numbered

    def decode(self, record: Row) -> Labeled | Unlabeled:
        point, label = self._read(record)
        if self._encoding.columns or self._encoding.times:
            point = self._encoding.applied(point)
        if label is None:
            return Unlabeled(point, weight=_weight(record))
        return Labeled(point, label, weight=_weight(record))

    def encode(self, record: Row) -> bytes:
        point, label = self._read(record)
        self._check_numbers(point)
        if self._encoding.columns:
            point[CATEGORIES] = self._encoding.to_json()
        return encode_labeled(point, label, _weight(record))

    def fingerprint(self, record: Row) -> bytes:
        cells = record if isinstance(record, list) else []
        if isinstance(record, WeightedRow):
            cells = [*record, record.weight]
        return "\x1f".join(map(str, cells)).encode(errors="replace") + b"\n"

    def _read(self, record: Any) -> tuple[dict[str, Any], str | float | None]:
        try:
            point = self._points.read(record)
        except InputError:
            if isinstance(record, list):
                self._warn_once(
                    "text among numbers refuses its row; for categories, see --category"
                )
            raise
        label = None if self._label is None else self._labels.read(record[self._label])
        if label is not None:
            self.order.add(label)
        elif self._needs_label:
            raise InputError("the label is missing")
        for name, known in self._encoding.columns.items():
            if point[name] is not None and point[name] not in known:
                self._check_numbers(point)  # A row that is refused must leave no category behind.
                self._admit(name, point[name])
        return point, label

    def _check_numbers(self, point: dict[str, Any]) -> None:
        for name in self._numbers:
            to_number(point[name], name)

    def _admit(self, column: str, category: str) -> None:
        known, name = self._encoding.columns[column], Indicator(column, category)
        if category in known:
            return
        if name in self._taken:
            raise InputError(f"two features would be called {brief(str(name))}: rename a column")
        if len(known) < limits.MOST_CATEGORIES:
            first = self._spellings.setdefault((column, loosely(category)), category)
            if first != category:
                shown = map(brief, (first, category, column))
                _log.warning("%s and %s count as different categories of %s", *shown)
            self._encoding.add(name)
            self._taken.add(name)
        else:
            self._warn_once(
                f"column {brief(column)} is over the limit of {limits.MOST_CATEGORIES} "
                "categories: the later ones count as unknown"
            )


class NonZeroRows(LabeledRows):
    """A dense table's labelled rows as a source, with only the features that are not 0."""

    def __init__(self, file: InputFile, table: Table, reading: Reading) -> None:
        super().__init__(file, table, reading, "needed", Features())
        self.blocks = None

    def decode(self, record: Row) -> Labeled:
        cells, label = self._read(record)
        point = {name: cells[name] for name in self._numbers if cells[name]}
        for name, known in self._encoding.columns.items():
            if cells[name] in known:
                point[known[cells[name]]] = 1.0
        return Labeled(point, label)

    def encode(self, record: Row) -> bytes:
        return encode_sparse(self.decode(record))


def raw_columns(features: Features) -> list[Any]:
    """Return the columns that features are read from, each once."""
    names = features.names if features.named else ()
    return list(
        dict.fromkeys(n.column if isinstance(n, Indicator | TimePart) else n for n in names)
    )


def _weight(row: Row) -> float:
    return row.weight if type(row) is WeightedRow else 1.0
