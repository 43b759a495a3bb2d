"""Finding the numeric features and the categories in points, where nobody has declared them."""

import warnings
from collections.abc import Collection, Container, Hashable, Iterable
from typing import Any, NamedTuple

from streamdml.base import limits
from streamdml.base.categories import Encoding, Indicator, as_text
from streamdml.base.validation import frames
from streamdml.base.validation.values import MISSING_WORDS, is_missing
from streamdml.errors import InputError, brief

FIRST_CATEGORIES = 32  # of a column. Beyond these, a category must recur to get a feature.


class Declared(str):
    """Text from a frame's column of categories. It is a category even if it spells a number."""


class Found(NamedTuple):
    """What a point has."""

    names: list[Hashable]  # of its numbers, and of all known categories of its columns
    categories: list[Indicator]  # that are not known yet
    texts: list[Hashable]  # the names that have text, and are not known columns of categories


def find(
    point: Any, numeric: Container[Hashable], encoding: Encoding, blank: Container[Hashable] = ()
) -> Found:
    """Sort a dict's keys. Text in a `numeric` feature is left to be refused, unless it is `blank`.

    A feature is blank while all of its values have been missing.
    """
    found = Found([], [], [])
    for name, value in point.items():
        if (known := encoding.columns.get(name)) is not None:
            found.names.extend(known.values())
            text = value if type(value) is str and value in known else as_text(value)
            if text and text not in known:
                found.categories.append(Indicator(name, text))
        elif isinstance(value, str) and (name not in numeric or name in blank):
            found.texts.append(name)
            # "NA" does not show that its column holds categories: numbers may follow.
            text = as_text(value)
            if text and (text.lower() not in MISSING_WORDS or type(value) is Declared):
                _check_first_text(point, name, value)
                found.categories.append(Indicator(name, text))
        else:
            found.names.append(name)
    for name in found.categories:
        if name in numeric and name not in point.keys():  # noqa: SIM118 (a series has no `in`)
            raise InputError(f"two features would be called {brief(str(name))}: rename one")
    return found


def _check_first_text(point: Any, name: Hashable, value: str) -> None:
    """Refuse a number written as text. Beside words, one digit is a grade, as in 1, 2, more."""
    if _spells_number(value) and type(value) is not Declared:
        is_grade = len(as_text(value)) == 1 and any(_is_word(each) for _, each in point.items())
        if not is_grade:
            raise InputError(
                f"feature {brief(name)} is {brief(value)}, not a number: convert it with float(), "
                "or with to_number() in a map. If it is a category, put a letter before it"
            )
    if not isinstance(name, str):
        raise InputError(
            f"feature {brief(name)} is {brief(value)}, not a number: a column of categories "
            "needs a name that is text"
        )


def _spells_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and not _spells_number(value)


def is_usable(name: Indicator) -> bool:
    """Tell whether a value could be a category, as neither free text nor a fraction can."""
    text = name.category
    is_fraction = "." in text and _spells_number(text)
    return len(text) <= limits.LONGEST_CATEGORY and not is_fraction


def many_values_warning(column: str) -> str:
    return (
        f"feature {brief(column)} looks like ids, measurements or free text, but is read as "
        f"categories. At most {limits.MOST_CATEGORIES} get a feature, and the rest count as "
        "unknown: leave it out, or give its words to SparseMetric. If it holds Kafka Connect's "
        "decimals in base64, send them with their schema, or set decimal.format=NUMERIC"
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
    """Return the names of a frame's columns that hold any text."""
    return [
        name
        for name in frames.other_than_numbers(frame)
        if any(isinstance(cell, str) for cell in frames.read_cells(frame, name))
    ]


def points_of(frame: Any, columns: Collection[Hashable]) -> list[dict[Hashable, Any]]:
    """Return a frame's rows as dicts, with the categories among these text `columns` declared."""
    points = frames.to_dicts(frame)
    for name in columns:
        cells = [point[name] for point in points if not is_missing(point[name])]
        if frames.is_categorical(frame, name) or any(map(_is_word, cells)):
            spelt = {each for each in cells if isinstance(each, str)}
            declared = {each: Declared(each) for each in spelt if _spells_number(each)}
            for point in points if declared else ():
                if isinstance(point[name], str):
                    point[name] = declared.get(point[name], point[name])
    return points
