"""A sparse table as a source of events, for a model in which an absent feature is 0."""

import logging
from collections.abc import Collection
from typing import Any

from streamdml.base.categories import Indicator
from streamdml.base.model.events import Labeled
from streamdml.base.validation.evidence import checked_label, checked_weight
from streamdml.base.validation.values import to_number
from streamdml.errors import InputError, brief
from streamdml.stream.codec import CATEGORIES, encode_event
from streamdml.stream.order import ClassOrder
from streamdml.tables.columns import listed
from streamdml.tables.header import USUAL_LABELS
from streamdml.tables.points import LabelReader
from streamdml.tables.reading import Reading
from streamdml.tables.sparse import SparsePointReader, SparseRow, SparseRows, SparseTable

_log = logging.getLogger("streamdml")


class SparseLabeledRows:
    """A sparse table's rows as a source. Each event has only the features that are not 0."""

    blocks = None

    def __init__(self, table: SparseTable, reading: Reading) -> None:
        chosen, dropped, forced = (
            set(table.columns.find_all(names))
            for names in (reading.feature, reading.drop, reading.category)
        )
        wanted = chosen | forced
        if reading.label is None:
            label = _guessed_label(table, wanted | dropped)
        else:
            label = table.columns.find(reading.label)
        for name in wanted & {label, *dropped}:
            raise InputError(f"{brief(name)} is named as a feature, and also by --label or --drop")
        named = {label, *wanted, *dropped}
        texts = [name for name in table.texts if name not in named]
        if texts and not chosen:
            _log.warning("left out as strings or dates: %s; see --category", listed(texts))
        self._points = SparsePointReader(
            table,
            chosen=wanted if chosen else (),
            left_out={label, *dropped, *texts},
            categories=sorted(forced | chosen.intersection(table.texts)),
        )
        self._table, self._label, self._labels = table, label, LabelReader()
        self.order = ClassOrder()
        self.features: list[str] = []
        self.columns: dict[str, Any] = {
            "label": label,
            "--feature": sorted(chosen),
            "--drop": sorted(dropped),
            "--category": sorted(forced),
        }

    def __iter__(self) -> SparseRows:
        for line, row in self._table:
            if isinstance(row, SparseRow):
                self._labels.meet(self._table.cell(row, self._label))
            yield line, row

    def decode(self, record: Any) -> Labeled:
        point = self._points.read(record)
        label = self._labels.read(self._table.cell(record, self._label))
        if label is None:
            raise InputError("the label is missing")
        self.order.add(label)
        return Labeled(point, label, weight=record.weight)

    def encode(self, record: Any) -> bytes:
        return encode_sparse(self.decode(record))

    def fingerprint(self, record: SparseRow | InputError) -> bytes:
        if isinstance(record, InputError):
            return b"\n"
        cells = [*map("\x1e".join, record.cells.items()), str(record.weight)]
        return "\x1f".join(cells).encode(errors="replace") + b"\n"


def encode_sparse(event: Labeled) -> bytes:
    """Write an event as JSON. Each category goes with its column, so that it arrives as one."""
    point: dict[str, Any] = {}
    categories = {}
    for name, value in event.x.items():
        if type(name) is not Indicator:
            point[name] = to_number(value, name)
        elif value == 1:
            point[name.column], categories[name.column] = name.category, [name.category]
    if categories:
        point[CATEGORIES] = categories
    return encode_labeled(point, event.y, event.weight)


def encode_labeled(point: dict[str, Any], label: Any, weight: float) -> bytes:
    fields = {"type": "labeled", "x": point, "y": checked_label(label)}
    return encode_event(fields if weight == 1 else fields | {"weight": checked_weight(weight)})


def _guessed_label(table: SparseTable, taken: Collection[str]) -> str:
    names = [name for name in table.columns.columns if name not in taken]
    if table.label is not None and table.label in names:
        return table.label
    if not names:
        raise InputError(f"{table.name} has no column left to be the label: give --label")
    # Among the words of a text, "label" and "target" may be attributes too.
    usual = [name for name in names if name.lower().strip("@") in USUAL_LABELS]
    label = max(usual, key=table.nominal.__contains__, default=names[-1])
    if label not in table.nominal and label not in table.texts and names[0] in table.nominal:
        raise InputError(
            f"the label of {table.name} may be {brief(names[0])} or {brief(label)}: name it with "
            "--label"
        )
    _log.warning("the label is column %s; --label picks another", brief(label))
    return label
