"""Finding what each column of a point holds: numbers, categories, tags or times."""

import difflib
import warnings
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from streamdml.base import limits
from streamdml.base.calendar import is_time, parts_of
from streamdml.base.categories import Encoding, Indicator, as_text, is_tags
from streamdml.base.validation import frames
from streamdml.base.validation.values import MISSING_WORDS, NO_NUMBER, is_missing, spells_number
from streamdml.errors import InputError, brief

FIRST_CATEGORIES = 32  # of a column. Beyond these, a category must recur to get a feature.
_MOST_WORDS = 5  # in a category
KINDS = ("number", "category", "text", "tags", "time")
NO_KINDS: Mapping[Hashable, str] = {}


class Declared(str):
    """Text from a frame's column of categories. It is a category even if it spells a number."""


class Text(str):
    """A cell of a table's column of free text."""


class Found(NamedTuple):
    """What a point has."""

    names: list[Hashable]  # of its numbers, and of the known features of its raw columns
    categories: list[Indicator]  # that are not known yet
    texts: list[Hashable]  # its raw columns that are not known yet
    digits: list[Hashable]  # its new features whose value is a whole number written as text
    words: list[str]  # its new columns of free text


def find(
    point: Any,
    numeric: Container[Hashable],
    encoding: Encoding,
    blank: Container[Hashable] = (),
    kinds: Mapping[Hashable, str] = NO_KINDS,
    is_crowded: Callable[[Indicator], bool] | None = None,
) -> Found:
    """Sort a dict's keys. `kinds` overrule the guess for a column that is new.

    What is no number in a `numeric` feature is left to be refused, unless that feature is `blank`:
    one that has not yet shown that it holds numbers. With `is_crowded` there may be columns of
    words, and it tells whether a new category is one too many for its column.
    """
    found = Found([], [], [], [], [])
    for name, value in point.items():
        if (known := encoding.columns.get(name)) is not None:
            found.names.extend(known.values())
            if type(value) is not str or value not in known:
                found.categories.extend(Indicator(name, t) for t in _texts(value) if t not in known)
        elif name in encoding.times:
            found.names.extend(encoding.times[name])
        elif (name in numeric and (name not in blank or _is_placeholder(value))) or (
            kind := _given_kind(kinds.get(name), value) or _guessed_kind(value)
        ) == "number":
            found.names.append(name)
            if isinstance(value, str) and name not in numeric and name not in kinds:
                found.digits.extend([name] * value.strip().isdecimal())
        elif kind is None:  # "NA" does not show what its column holds.
            (found.names if name in numeric else found.texts).append(name)
        elif not isinstance(name, str):
            raise InputError(
                f"feature {brief(name)} is {brief(value)}, not a number: a column of categories "
                "or times needs a name that is text"
            )
        else:
            found.texts.append(name)
            if kind == "time":
                found.names.extend(parts_of(name))
            elif kind == "text" and is_crowded is not None:
                found.words.extend([name] * bool(_texts(value)))
            else:
                found.categories.extend(Indicator(name, text) for text in _texts(value))
    for name in found.categories:
        is_prose = name.column not in kinds and _is_prose(name.category)
        if is_crowded and (is_prose or is_crowded(name)):
            found.words.append(name.column)
        if name in numeric and name not in point.keys():  # noqa: SIM118 (a series has no `in`)
            raise InputError(f"two features would be called {brief(str(name))}: rename one")
    return found


def misspelt(kinds: Mapping[Hashable, str], columns: set[Hashable]) -> list[str]:
    """Return a warning for each name in `kinds` that a row lacks, but nearly has."""
    others = {name.casefold(): name for name in columns.difference(kinds) if type(name) is str}
    return [
        f"kinds names {brief(name)}, which the first row lacks: did you mean {brief(others[near])}?"
        for name in kinds
        if name not in columns
        for near in difflib.get_close_matches(str(name).casefold(), others, 1, 0.8)
    ]


def _texts(value: Any) -> list[str]:
    texts = sorted(set(map(as_text, value))) if is_tags(value) else [as_text(value)]
    return list(filter(None, texts))


def _is_prose(text: str) -> bool:
    return len(text) > limits.LONGEST_CATEGORY or len(text.split()) > _MOST_WORDS


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in NO_NUMBER


def _given_kind(kind: str | None, value: Any) -> str | None:
    """Tags that come in one string, as from a CSV file, are its words."""
    return "text" if kind == "tags" and isinstance(value, str) and value.strip() else kind


def _guessed_kind(value: Any) -> str | None:
    if type(value) is Text:
        return "text"
    if is_time(value):
        return "time"
    if not isinstance(value, str):
        return "tags" if is_tags(value) else "number"
    if type(value) is Declared:
        return "category"
    if (text := value.strip()).lower() in MISSING_WORDS:
        return None
    is_code = text.isdecimal() and len(text) > 1 and text[0] == "0"
    return "number" if spells_number(text) and not is_code else "category"


def is_raw(value: Any) -> bool:
    """Tell whether a value is text, tags or a time."""
    return type(value) is not float and (isinstance(value, str) or is_time(value) or is_tags(value))


def is_word(value: Any) -> bool:
    """Tell whether a value is raw, and is neither a number in text nor a missing value."""
    if isinstance(value, str):
        return value.strip().lower() not in MISSING_WORDS and not spells_number(value)
    return is_raw(value)


def is_usable(name: Indicator) -> bool:
    """Tell whether a value could be a category, as neither free text nor a fraction can."""
    text = name.category
    is_fraction = "." in text and spells_number(text)
    return len(text) <= limits.LONGEST_CATEGORY and not is_fraction


def many_values_warning(column: str) -> str:
    return (
        f"feature {brief(column)} looks like ids, measurements or free text, but is read as "
        f"categories. At most {limits.MOST_CATEGORIES} get a feature, and the rest count as "
        "unknown: leave it out, or use AutoMetric or MetricRegressor, which read its words. If it "
        "holds Kafka Connect's decimals in base64, send them with their schema, or set "
        "decimal.format=NUMERIC"
    )


def with_room(encoding: Encoding, categories: Iterable[Indicator]) -> list[Indicator]:
    """Return the categories that their columns have room for, and warn of a column that fills."""
    counts = {column: len(known) for column, known in encoding.columns.items()}
    taken = []
    for name in dict.fromkeys(filter(is_usable, categories)):
        counts[name.column] = counts.get(name.column, 0) + 1
        if counts[name.column] <= limits.MOST_CATEGORIES:
            taken.append(name)
        if counts[name.column] == limits.MOST_CATEGORIES:
            warnings.warn(many_values_warning(name.column), stacklevel=1)
    return taken


def text_columns(frame: Any) -> list[Hashable]:
    """Return the names of a frame's columns that hold any text, tags or times."""
    return [
        name
        for name in frames.other_than_numbers(frame)
        if any(map(is_raw, frames.read_cells(frame, name)))
    ]


def points_of(frame: Any, columns: Collection[Hashable]) -> list[dict[Hashable, Any]]:
    """Return a frame's rows as dicts, with the categories among these text `columns` declared."""
    points = frames.to_dicts(frame)
    for name in columns:
        cells = [point[name] for point in points if not is_missing(point[name])]
        if frames.is_categorical(frame, name) or any(map(is_word, cells)):
            spelt = {each for each in cells if isinstance(each, str)}
            declared = {each: Declared(each) for each in spelt if spells_number(each)}
            for point in points if declared else ():
                if isinstance(point[name], str):
                    point[name] = declared.get(point[name], point[name])
    return points
