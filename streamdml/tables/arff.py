"""Weka's ARFF, dense or sparse. SciPy's reader does not stream, and takes no sparse rows."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from streamdml.base import limits
from streamdml.errors import InputError, brief
from streamdml.tables.cells import Verbatim, looks_numeric, means_missing
from streamdml.tables.columns import Columns, tidy
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile, Line
from streamdml.tables.sparse import OnMostlyZeros, SparseRow, SparseTable, report_zeros
from streamdml.tables.table import Row, Table, WeightedRow, require_width

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(.+)", re.IGNORECASE)
_DECLARED = re.compile(rf"\{{((?:{_QUOTED}|[^}}])*+)")
_CELL = re.compile(rf"""\s*+((?:\d++\s++)?(?:{_QUOTED})|[^,]*+)\s*+(,|$)""")
_ENTRY = re.compile(r"(\d{1,9})\s+(.+)")
_WEIGHT = re.compile(r"(?<=[,\s}])\{\s*+([-+.\w]++)\s*+\}$")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|\\.|[^%])*+")
# Weka would not read a bare 10%, but other programs write it.
_BEFORE_SPACED_COMMENT = re.compile(
    rf"""(?:{_QUOTED}|\\.|[^%]|(?<![\s'"}}])%|%(?=\s*+(?:,|$)))*+"""
)
_INSPECTED_ROWS = 20


class _Attribute(NamedTuple):
    """A column's name and type, and its values if it is nominal."""

    name: str
    kind: str
    values: list[str]


def is_arff(file: InputFile) -> bool:
    texts = (text.lstrip() for _, text in file.peek(1000))
    first = next((text for text in texts if not text.startswith("%")), "")
    return first.lower().startswith("@relation")


def read_arff(file: InputFile, reading: Reading, on_mostly_zeros: OnMostlyZeros = None) -> Table:
    lines = _lines(file)
    layout = _Layout(_attributes(file.name, lines))
    first = list(itertools.islice(lines, _INSPECTED_ROWS if on_mostly_zeros else 0))
    stated = sum(len(_split(text)) if text[0] == "{" else len(layout.names) for _, text in first)
    report_zeros(on_mostly_zeros, len(layout.names) - 1, len(first), stated - len(first))
    rows = ((number, layout.dense_row(text)) for number, text in itertools.chain(first, lines))
    return Table(file.name, layout.names, rows, reading, nominal=layout.nominal)


def read_sparse_arff(file: InputFile, reading: Reading) -> SparseTable:
    lines = _lines(file)
    layout = _Layout(_attributes(file.name, lines))
    rows = ((number, layout.sparse_row(text)) for number, text in lines)
    columns = Columns(file.name, layout.names)
    return SparseTable(columns, rows, reading, nominal=layout.nominal, texts=layout.texts)


def _lines(file: InputFile) -> Iterator[Line]:
    stripped = ((number, text.strip()) for number, text in file.lines())
    return (line for line in stripped if line[1] and not line[1].startswith("%"))


def _attributes(name: str, lines: Iterator[Line]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, text in lines:
        if text.lower().startswith("@data"):
            return attributes
        found = _ATTRIBUTE.fullmatch(text)
        if found and not found[2].lower().startswith("relational"):
            declared = _DECLARED.match(found[2])
            values = _split(declared[1]) if declared else []
            attributes.append(_Attribute(tidy(_unquoted(found[1])), found[2].lower(), values))
            require_width(name, len(attributes))
        elif not text.lower().startswith("@relation"):
            raise InputError(f"{name}, line {number}: {brief(text)} is not a flat ARFF attribute")
    raise InputError(f"{name} has no rows: its @data line is missing")


class _Layout:
    """A file's attributes, and the reading of its rows by them."""

    def __init__(self, attributes: list[_Attribute]) -> None:
        self.names = [each.name for each in attributes]
        self.texts = [each.name for each in attributes if each.kind.startswith(("string", "date"))]
        # The values that would be taken for missing in another format. A string may be any.
        self._verbatim: dict[int, set[str] | None] = {}
        may_hold_percent = False
        for place, (_, kind, values) in enumerate(attributes):
            if kind.startswith("string"):
                self._verbatim[place], may_hold_percent = None, True
            elif odd := set(filter(means_missing, map(_unquoted, values))):
                self._verbatim[place] = odd
            may_hold_percent |= any("%" in value for value in values)
        self._before_comment = _BEFORE_SPACED_COMMENT if may_hold_percent else _BEFORE_COMMENT
        # What a sparse row leaves out is 0, or a nominal attribute's first value.
        self._absent = [
            self._value(place, each.values[0]) if each.values else "0"
            for place, each in enumerate(attributes)
        ]
        pairs = zip(attributes, self._absent, strict=True)
        self.nominal = {each.name: first for each, first in pairs if each.values}

    def dense_row(self, text: str) -> Row:
        try:
            stated, weight = self._parsed(text)
        except InputError as error:
            return error
        if isinstance(stated, dict):
            cells = self._absent.copy()
            for place, cell in stated.items():
                cells[place] = cell
        else:
            cells = stated
        return cells if weight == 1 else WeightedRow(cells, weight)

    def sparse_row(self, text: str) -> SparseRow | InputError:
        try:
            stated, weight = self._parsed(text)
        except InputError as error:
            return error
        names = self.names
        if isinstance(stated, dict):
            return SparseRow({names[place]: cell for place, cell in stated.items()}, weight)
        if len(stated) < len(names) or any(map(str.strip, stated[len(names) :])):
            return InputError(f"{len(stated)} cells, where the header has {len(names)}")
        return SparseRow(dict(zip(names, stated, strict=False)), weight)

    def _parsed(self, text: str) -> tuple[list[str] | dict[int, str], float]:
        """Return all of a dense row's cells, or a sparse row's by position, and the weight."""
        if "%" in text and (row := self._before_comment.match(text)):
            text = row[0].rstrip()
        weight = 1.0
        if text.endswith("}") and (found := _WEIGHT.search(text, text.rfind("{"))):
            if not looks_numeric(found[1]):
                raise InputError(f"the weight {brief(found[1])} is not a number")
            text, weight = (
                text[: found.start()].rstrip().removesuffix(",").rstrip(),
                float(found[1]),
            )
        return self._entries(text) if text.startswith("{") else self._cells(text), weight

    def _cells(self, text: str) -> list[str]:
        if "'" in text or '"' in text:
            return list(itertools.starmap(self._value, enumerate(_split(text))))
        cells = text.split(None if "," not in text else ",", limits.MOST_COLUMNS)
        for place in self._verbatim:
            if place < len(cells) and means_missing(cells[place].strip()):
                cells[place] = self._value(place, cells[place].strip())
        return cells

    def _entries(self, text: str) -> dict[int, str]:
        if not text.endswith("}"):
            raise InputError("a sparse row does not end in }")
        cells = {}
        for entry in filter(None, _split(text[1:-1])):
            found = _ENTRY.fullmatch(entry)
            if not found or (place := int(found[1])) >= len(self.names):
                raise InputError(f"{brief(entry)} is not an attribute's number and a value")
            cells[place] = self._value(place, found[2])
        return cells

    def _value(self, place: int, cell: str) -> str:
        text = _unquoted(cell)
        if place not in self._verbatim or cell == "?" or not (text and means_missing(text)):
            return text
        declared = self._verbatim[place]
        return Verbatim(text) if declared is None or text in declared else text


def _split(text: str) -> list[str]:
    cells: list[str] = []
    for found in _CELL.finditer(text):
        cells.append(found[1].strip())
        if not found[2] or len(cells) > limits.MOST_COLUMNS:
            break
    return cells


def _unquoted(cell: str) -> str:
    is_quoted = cell.startswith(("'", '"')) and re.fullmatch(_QUOTED, cell)
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if is_quoted else cell
