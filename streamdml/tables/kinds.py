"""What a column holds, judged from its name and its first cells."""

import enum
import itertools
import math
import re
from typing import Any

from streamdml.base.calendar import is_time
from streamdml.errors import InputError, brief
from streamdml.tables.cells import ANY_NUMBER, Notation, looks_numeric, with_advice
from streamdml.tables.points import category_in
from streamdml.tables.table import Table

_MOST_GUESSED_CATEGORIES, _FEW = 100, 10
_LONGEST_CATEGORY = 60
_SHORTEST_COUNT = 20
_EARLIEST_EPOCH = 1e8  # seconds: 1973

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|idx|row)|.*[a-z](Id|ID)")
_SERIAL_NAME = re.compile(r"(?i)(.*[\W_])?(no|nr|number|code|key|serial)\.?")
_DAY = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_DATE_NAME = re.compile(r"(?i)(.*[\W_])?(date|datetime|timestamp)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?ix) (\w{{3,9}},?\ )?
    ( \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]\d\d(\d\d)? | (19|20)\d\d-[01]\d
    | \d\d?[-\ .]+{_MONTH}[-\ ,]+\d{{2,4}} | {_MONTH}\ \d\d?,?\ \d{{4}} | \d\d?:\d\d(:\d\d)? )
    ([T\ ,.+].*)?"""
)
# A number with a currency sign, a unit or the like.
_FORMATTED_NUMBER = re.compile(
    rf"[-(]?[$€£¥<>~]?\ ?{ANY_NUMBER}(\s?[-%$€£¥)]|\s[^\W\d]{{1,3}}|\s?°[CF]?)?"
)


class Kind(enum.StrEnum):
    """The kind of values that a column holds."""

    NUMBERS = "numbers"
    CATEGORIES = "categories"
    MANY_CATEGORIES = "too many categories"
    IDENTIFIERS = "identifiers"
    TIMES = "times"
    DATES = "dates that are not written as 2026-03-01"
    TEXT = "free text"


def kind_of(table: Table, column: str, *, is_wanted: bool) -> Kind:
    """Infer what a column holds. One that `is_wanted` is never left out for what it looks like."""
    if _holds_times(table.cells_at(table.columns[column])):
        return Kind.TIMES
    if column in table.nominal:
        values = list(filter(None, map(category_in, table.cells_at(table.columns[column]))))
        return Kind.IDENTIFIERS if hardly_repeat(values) and not is_wanted else Kind.CATEGORIES
    texts, numbers = _texts_and_numbers(table.cells_at(table.columns[column]), table.notation)
    if _are_typos(texts, numbers):
        return Kind.NUMBERS if is_wanted else _kind_of_numbers(column, numbers)

    distinct, count = len({*texts, *numbers}), len(texts) + len(numbers)
    repeats = distinct <= max(count / 2, min(_FEW, count - 1))
    short = [text for text in texts if len(text) <= _LONGEST_CATEGORY]
    if 2 * sum(bool(_DATE.fullmatch(text)) for text in short) > len(texts):
        return Kind.CATEGORIES if is_wanted else Kind.DATES
    # A column with few values, such as "36 months" and "60 months", loses nothing as categories.
    is_number = looks_numeric if repeats and distinct <= _FEW else _FORMATTED_NUMBER.fullmatch
    formatted = [text for text in short if is_number(text)]
    if 2 * len(formatted) > len(texts):
        raise InputError(
            f"column {brief(column)} of {table.name} has {with_advice(formatted[0])}: write plain "
            "numbers, or name the column with --drop or --category"
        )
    if len(set(numbers)) > max(_FEW, 2 * len(set(texts))) and len(set(texts)) <= _FEW:
        return Kind.NUMBERS  # Its words are refused by line, where a guess would hide them.
    if is_wanted:
        return Kind.CATEGORIES
    if 2 * len(short) < len(texts):
        return Kind.TEXT
    if repeats and distinct <= _MOST_GUESSED_CATEGORIES:
        return Kind.CATEGORIES
    if distinct > _MOST_GUESSED_CATEGORIES and not hardly_repeat(texts):
        return Kind.MANY_CATEGORIES
    return Kind.TEXT if 2 * sum(" " in text for text in texts) > count else Kind.IDENTIFIERS


def _holds_times(cells: list[Any]) -> bool:
    if isinstance(next(iter(cells), 0.0), float | int):
        return False
    given = [
        cell for cell in cells if not isinstance(cell, float | None) and category_in(str(cell))
    ]
    return sum(map(is_time, given)) > 0.9 * len(given)


def hardly_repeat(values: list[Any]) -> bool:
    """Tell whether there are many values, and nearly all of them differ."""
    return len(values) >= _SHORTEST_COUNT and len(set(values)) > 0.9 * len(values)


def _texts_and_numbers(cells: list[Any], notation: Notation) -> tuple[list[str], list[float]]:
    """Split the cells into texts and numbers. A missing value is in neither list."""
    if plain := notation.plain_numbers(cells):
        return [], list(itertools.filterfalse(math.isnan, plain))
    values = list(map(notation.value, cells))
    texts = [value for value in values if isinstance(value, str)]
    return texts, [value for value in values if not (isinstance(value, str) or math.isnan(value))]


def _are_typos(texts: list[str], numbers: list[float]) -> bool:
    """Tell whether the text is so rare as to be mistakes in a column of numbers."""
    return len(texts) <= max(len(numbers) / 10, min(2, len(numbers)))


def _kind_of_numbers(column: str, numbers: list[float]) -> Kind:
    is_named_date = bool(_DATE_NAME.fullmatch(column[-_LONGEST_CATEGORY:]))
    if not (numbers and all(map(float.is_integer, numbers))):
        is_epoch = is_named_date and min(numbers, default=0) > _EARLIEST_EPOCH
        return Kind.DATES if is_epoch else Kind.NUMBERS
    count, distinct = len(numbers), len(set(numbers))
    is_unique = distinct == count >= _SHORTEST_COUNT
    if is_named_date or (distinct > _FEW and all(_DAY.fullmatch(f"{n:.0f}") for n in numbers)):
        return Kind.DATES
    # By chance, measurements as close together as these would repeat.
    counts_rows = is_unique and max(numbers) - min(numbers) < 1.5 * count
    is_id = _is_id_name(column) and distinct > min(_FEW, count - 1)
    is_serial = is_unique and bool(_SERIAL_NAME.fullmatch(column[-_LONGEST_CATEGORY:]))
    return Kind.IDENTIFIERS if counts_rows or is_id or is_serial else Kind.NUMBERS


def _is_id_name(column: str) -> bool:
    return len(column) <= _LONGEST_CATEGORY and bool(_ID_NAME.fullmatch(column))
