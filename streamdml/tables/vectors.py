"""Columns of vectors, such as embeddings, spread out into a column for each element."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from numbers import Number
from typing import Any

from streamdml.errors import InputError, brief
from streamdml.tables.cells import is_word, looks_numeric, vector_text
from streamdml.tables.header import USUAL_LABELS
from streamdml.tables.reading import Reading
from streamdml.tables.table import Row, Table, require_width

_INSPECTED_CELLS, _FEW = 100, 10
_SCALAR_TYPE = re.compile(r"(?:np|numpy)\.\w++\(([^()]*+)\)")
_PART = re.compile(r"(.*)\[\d+\]", re.DOTALL)
_SHORTENED = (
    "has a vector that was shortened with ..., so most of its numbers are lost: write it in full, "
    "as .tolist() does"
)


def spread_vectors(
    table: Table, reading: Reading, known: Collection[str] = (), *, only_known: bool = False
) -> None:
    """Replace each column `v` of equally long vectors with `v[0]`, `v[1]`, ...

    A column stays whole if the flags set it aside, or if it is one of a model's `known` columns.
    With `only_known`, a vector that is written as text is read only if the model has its elements.
    """
    whole = {*known, *_columns(table, [reading.label or "", *reading.drop, *reading.category])}
    parts = (_PART.fullmatch(name) for name in (*known, *_split(reading.named)))
    wanted = _columns(table, [*reading.feature, *(part[1] for part in parts if part)])
    lengths = {}
    for name, position in table.columns.items():
        if name in whole or name in table.nominal:
            continue
        first = next((row[position] for row in table.sample if _is_filled(row[position])), None)
        is_text = isinstance(first, str)
        if is_text and name not in wanted and (only_known or reading.feature):
            continue
        if not (is_text or isinstance(first, list) or name in table.late_values):
            continue
        cells = list(filter(_is_filled, table.cells_at(position))) or [table.late_values[name]]
        if is_text and name not in wanted and _are_classes(name, cells):
            continue
        if length := _usual_length(table, name, cells[:_INSPECTED_CELLS], name in wanted):
            lengths[name] = length
    if lengths:
        require_width(table.name, len(table.columns) - len(lengths) + sum(lengths.values()))
        places = [(table.columns[name], name, lengths[name]) for name in reversed(lengths)]
        table.widen(lengths, lambda row: _spread(row, places))


def _split(names: Sequence[str]) -> list[str]:
    return [*names, *(part for name in names for part in name.split(","))]


def _columns(table: Table, names: Sequence[str]) -> set[str | None]:
    return set(map(table.lookup, _split(names)))


def _is_filled(cell: Any) -> bool:
    return isinstance(cell, list) or is_word(cell)


def _are_classes(name: str, cells: list[Any]) -> bool:
    """Tell whether texts are classes or categories, as the ranges [0,10] and [10,20] may be."""
    return name.lower() in USUAL_LABELS or len(set(map(str, cells))) <= min(_FEW, len(cells) / 2)


def _usual_length(table: Table, name: str, cells: list[Any], is_wanted: bool) -> int:
    """Return the length of nearly all the cells as vectors of numbers, or else 0.

    Lists of many lengths are left out as text, unless the column `is_wanted`.
    """
    vectors = [vector for vector in map(_elements, cells) if vector is not None]
    if 2 * sum("..." in vector for vector in vectors) > len(cells):
        raise InputError(f"column {brief(name)} of {table.name} {_SHORTENED}, or --drop it")
    lengths = Counter(len(vector) for vector in vectors if all(map(_is_element, vector)))
    length, count = max(lengths.items(), key=lambda pair: pair[1], default=(0, 0))
    if is_wanted and 2 * lengths.total() > len(cells) and not _are_classes(name, cells):
        return length
    odd = len(cells) - count
    return length if odd <= min(count, max(2, len(cells) / 10)) else 0


def _is_element(value: Any) -> bool:
    return not is_word(value) if isinstance(value, str) else isinstance(value, Number | None)


def _elements(cell: Any) -> list[Any] | None:
    """Return a vector's elements, or None if the cell is no vector. What is no float stays text."""
    if isinstance(cell, list):
        return cell
    text = vector_text(cell)
    if text is None:
        return None
    words = (_SCALAR_TYPE.sub(r"\1", text) if "(" in text else text).replace(",", " ").split()
    try:
        return list(map(_element if "_" in text else float, words))
    except ValueError:
        return list(map(_element, words))


def _element(word: str) -> float | str:
    try:
        return word if "_" in word else float(word)  # float() takes 1_0.
    except ValueError:
        return word


def _spread(row: list[Any], places: list[tuple[int, str, int]]) -> Row:
    """Spread a row's vectors in place. `places` start from the right, so that none moves."""
    for position, name, length in places:
        cell = row[position]
        vector = _elements(cell)
        if vector is None:
            if is_word(cell) or not isinstance(cell, str | None) or looks_numeric(cell):
                return InputError(f"{brief(name)} is {brief(cell)}, not a vector")
            vector = [None] * length
        if isinstance(cell, str) and "..." in cell:
            return InputError(f"{brief(name)} {_SHORTENED}")
        if len(vector) != length:
            return InputError(f"{brief(name)} has {len(vector)} values, where others have {length}")
        row[position : position + 1] = vector
    return row
