"""Weka's ARFF, dense or sparse. SciPy's reader does not stream, and takes no sparse rows."""

import re
from collections.abc import Iterator

from streamdml import limits
from streamdml.errors import InputError, brief
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile, Line
from streamdml.tables.table import Row, Table, require_width, tidy

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(.+)", re.IGNORECASE)
_CELL = re.compile(rf"""\s*+((?:\d++\s++)?(?:{_QUOTED})|[^,]*+)\s*+(,|$)""")
_ENTRY = re.compile(r"(\d{1,9})\s+(.+)")


def is_arff(file: InputFile) -> bool:
    texts = (text.lstrip() for _, text in file.peek(1000))
    first = next((text for text in texts if not text.startswith("%")), "")
    return first.lower().startswith("@relation")


def read_arff(file: InputFile, reading: Reading) -> Table:
    stripped = ((number, text.strip()) for number, text in file.lines())
    lines = (line for line in stripped if line[1] and not line[1].startswith("%"))
    kinds = _attributes(file.name, lines)
    nominal = {name: kind.strip("{}") for name, kind in kinds if kind.startswith("{")}
    # What a sparse row leaves out is 0, or a nominal attribute's first value.
    absent = [_unquoted(_split(nominal.get(name, "0"))[0]) for name, _ in kinds]
    rows = ((number, _row(text, absent)) for number, text in lines)
    return Table(file.name, [name for name, _ in kinds], rows, reading, nominal=nominal)


def _attributes(name: str, lines: Iterator[Line]) -> list[tuple[str, str]]:
    attributes: list[tuple[str, str]] = []
    for number, text in lines:
        if text.lower().startswith("@data"):
            return attributes
        found = _ATTRIBUTE.fullmatch(text)
        if found and not found[2].lower().startswith("relational"):
            attributes.append((tidy(_unquoted(found[1])), found[2]))
            require_width(name, len(attributes))
        elif not text.lower().startswith("@relation"):
            raise InputError(f"{name}, line {number}: {brief(text)} is not a flat ARFF attribute")
    raise InputError(f"{name} has no rows: its @data line is missing")


def _row(text: str, absent: list[str]) -> Row:
    if not text.startswith("{"):
        if "'" in text or '"' in text:
            return list(map(_unquoted, _split(text)))
        return text.split(None if "," not in text else ",", limits.MOST_COLUMNS)
    if not text.endswith("}"):
        return InputError("a sparse row does not end in }")
    cells = absent.copy()
    for entry in filter(None, _split(text[1:-1])):
        found = _ENTRY.fullmatch(entry)
        if not found or int(found[1]) >= len(cells):
            return InputError(f"{brief(entry)} is not an attribute's number and a value")
        cells[int(found[1])] = _unquoted(found[2])
    return cells


def _split(text: str) -> list[str]:
    cells: list[str] = []
    for found in _CELL.finditer(text):
        cells.append(found[1].strip())
        if not found[2] or len(cells) > limits.MOST_COLUMNS:
            break
    return cells


def _unquoted(cell: str) -> str:
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if re.fullmatch(_QUOTED, cell) else cell
