"""The raw columns of a point, and the features that stand for them."""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from streamdml.base import limits
from streamdml.base.calendar import TimePart, parts_of, time_values
from streamdml.base.validation.values import is_missing
from streamdml.errors import InputError, brief

_WHOLE = re.compile(r"(-?\d+)\.0+")


class Indicator(str):
    """A feature's name, such as `colour=red`, that remembers its two parts.

    Names pass through every learner and solver untouched, so the encoding reaches the metric.
    """

    column: str
    category: str

    def __new__(cls, column: str, category: str) -> Self:
        name = super().__new__(cls, f"{column}={category}")
        name.column, name.category = column, category
        return name

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.column, self.category


class Encoding:
    """The columns of times, and each other raw column's categories with the feature of each.

    A category's feature is 1 or 0. Tags are a list of categories, and have a 1 in each.
    """

    # In a column with one category, such as a tick box, empty means "not that one". A metric has
    # no such rule: its centre is 0 there, which has the same effect in every reader.
    empty_is_zero = True

    def __init__(self, names: Iterable[Hashable] = ()) -> None:
        self.columns: dict[str, dict[str, Indicator]] = {}
        self.times: dict[str, list[TimePart]] = {}
        for name in names:
            if type(name) is Indicator:
                self.add(name)
            elif type(name) is TimePart and name.column not in self.times:
                self.times[name.column] = parts_of(name.column)

    @property
    def raw(self) -> set[str]:
        return self.columns.keys() | self.times.keys()

    @classmethod
    def from_json(cls, categories: Any, times: Any = ()) -> Self:
        if not (isinstance(times, list | tuple) and all(isinstance(each, str) for each in times)):
            raise InputError(f"times is a list of the names of columns, unlike {brief(times)}")
        if not isinstance(categories, Mapping) or not all(map(_is_entry, categories.items())):
            raise InputError(
                f"categories map each column's name to a list of texts, unlike {brief(categories)}"
            )
        count = sum(map(len, categories.values()))
        limits.require_within(count, limits.MOST_FEATURES, "categories")
        encoding = cls(Indicator(name, each) for name in categories for each in categories[name])
        encoding.columns = {name: encoding.columns.get(name, {}) for name in categories}
        if len(set(encoding.names)) != count:
            raise InputError("two categories would have the same feature name")
        encoding.times = {column: parts_of(column) for column in times}
        return encoding

    def to_json(self) -> dict[str, list[str]]:
        return {column: list(known) for column, known in self.columns.items()}

    @property
    def names(self) -> list[Indicator]:
        return [name for known in self.columns.values() for name in known.values()]

    @property
    def lone_names(self) -> list[Indicator]:
        """The features of the columns that have just one category."""
        return [name for name in self.names if len(self.columns[name.column]) == 1]

    def add(self, name: Indicator) -> None:
        self.columns.setdefault(name.column, {})[name.category] = name

    def marked(self, names: Iterable[Hashable]) -> list[Hashable]:
        """Return `names`, with those of its raw columns as `Indicator` and `TimePart`."""
        unused: dict[Hashable, Hashable] = {name: name for name in self.names}
        parts: dict[Hashable, Hashable] = {n: n for each in self.times.values() for n in each}
        marked = [unused.pop(name, parts.get(name, name)) for name in names]
        if unused:
            raise InputError(f"the categories need features called {brief(list(map(str, unused)))}")
        return marked

    def applied(self, point: Any) -> dict[Any, Any]:
        """Return the point with each raw column replaced by its features.

        An unknown category is 0 in all of them, and a missing one is NaN.
        """
        encoded = dict(point.items())
        for column, known in self.columns.items():
            if column in encoded:
                if is_tags(value := encoded.pop(column)):
                    tags = set(map(as_text, value))
                    encoded.update({name: float(tag in tags) for tag, name in known.items()})
                    continue
                category = value if type(value) is str and value in known else as_text(value)
                is_given = category or (self.empty_is_zero and len(known) == 1)
                encoded.update(dict.fromkeys(known.values(), 0.0 if is_given else math.nan))
                if category in known:
                    encoded[known[category]] = 1.0
        for column, parts in self.times.items():
            if column in encoded:
                encoded.update(zip(parts, time_values(encoded.pop(column), column), strict=True))
        return encoded


def is_tags(value: Any) -> bool:
    """Tell whether a value is a collection of texts, as opposed to a vector."""
    is_list = isinstance(value, list | tuple | set | frozenset)
    return (is_list or getattr(value, "ndim", 0) == 1) and all(isinstance(t, str) for t in value)


def as_text(value: Any) -> str:
    """Spell a category one way, whether it came as text or as a number. Missing is empty."""
    if isinstance(value, np.generic):
        value = value.item()
    if is_missing(value):
        return ""
    if isinstance(value, list | dict | tuple):
        raise InputError(f"a category is a text or a number, not {brief(value)}")
    text = unicodedata.normalize("NFC", str(value).rstrip("\0").strip())
    whole = _WHOLE.fullmatch(text)  # pandas makes floats of a column of codes with a gap in it.
    return whole[1] if whole else text


def plain(name: Hashable) -> Hashable:
    """Return an `Indicator` or a `TimePart` as a plain `str`, and any other name as it is.

    Other libraries, such as scikit-learn, recognise names by their exact type.
    """
    return str(name) if type(name) in (Indicator, TimePart) else name


def _is_entry(entry: tuple[Any, Any]) -> bool:
    column, known = entry
    return (
        isinstance(column, str)
        and isinstance(known, list | tuple)
        and all(isinstance(each, str) and each for each in known)
    )
