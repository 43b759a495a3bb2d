"""Conversion of a row's cells to a point and a label."""

import functools
import logging
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from streamdml.base import limits
from streamdml.base.calendar import as_datetime
from streamdml.base.categories import as_text
from streamdml.base.discovery import Text
from streamdml.base.validation.evidence import checked_target
from streamdml.errors import InputError, brief
from streamdml.tables.cells import (
    Notation,
    Verbatim,
    is_word,
    looks_numeric,
    means_missing,
    with_advice,
)
from streamdml.tables.columns import tidy
from streamdml.tables.table import Row

_log = logging.getLogger("streamdml")

_LONGEST_REMEMBERED = 200
_MOST_NOTES = 20
# 01 and 1.10 are left alone, as they may be other codes than 1 and 1.1.
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.0*|,00?)?")
_SCIENTIFIC = re.compile(r"[-+]?[0-9]\.[0-9]+[eE]\+0[0-9]")  # as numpy.savetxt writes


class PointReader:
    """A reader of points from rows.

    The mappings give each column's position. All but the numbers become text.
    """

    def __init__(
        self,
        notation: Notation,
        numbers: Mapping[Any, int],
        categories: Mapping[str, int],
        times: Mapping[str, int],
        texts: Mapping[str, int],
    ) -> None:
        self._notation, self._names, self._categories = notation, tuple(numbers), categories
        self._times, self._texts = times, texts
        self._pick = picker(list(numbers.values()))
        self._number = functools.partial(number_in, notation)

    def read(self, row: Row) -> dict[Any, Any]:
        if isinstance(row, InputError):
            raise row
        cells = self._pick(row)
        values = self._notation.plain_numbers(cells) or map(self._number, self._names, cells)
        point: dict[Any, Any] = dict(zip(self._names, values))  # noqa: B905 (it costs a tenth)
        for name, position in self._categories.items():
            point[name] = category_in(row[position])
        for name, position in self._times.items():
            moment = as_datetime(row[position], name)
            point[name] = moment and moment.isoformat()
        for name, position in self._texts.items():
            point[name] = Text(category_in(row[position]) or "")
        return point


class LabelReader:
    """A reader of labels, as text. It warns when two differ only by a likely typing mistake.

    The spellings of a whole number, such as 1, 1.0 and +1, are one class, which the first names.
    A word for no number, such as NA or None, is a missing label while all the classes are numbers.
    `sample` has the column's first cells, which tell that from the first row on.
    """

    def __init__(self, sample: Iterable[Any] = ()) -> None:
        self._labels: dict[str, str | None] = {}
        self._spellings: dict[str, str] = {}
        self._met: set[str] = set()
        self._remarked: set[str] = set()
        self._numbers: dict[float, str] = {}
        self._notes = 0
        self._has_numbers = self._has_words = False
        for cell in sample:
            self.meet(cell)

    def meet(self, cell: Any) -> None:
        """Note a label's spelling. A resumed run meets the rows that it does not read again."""
        if isinstance(cell, int | float):
            cell = as_text(cell)
        if type(cell) is not str or cell in self._met:
            return
        if len(self._met) < limits.MOST_CLASSES and len(cell) <= _LONGEST_REMEMBERED:
            self._met.add(cell)
            self._label_in(cell)

    def read(self, cell: Any) -> str | None:
        if type(cell) is Verbatim:
            return str(cell)
        text = cell if type(cell) is str else as_text(cell)
        try:
            return self._labels[text]
        except KeyError:
            label = self._label_in(text)
        # NA is also the name of some real classes.
        known = None if means_missing(label) and label.lower() != "na" else label
        if known is not None and _means_no_number(known):
            if self._has_numbers and not self._has_words:
                return None
            if known not in self._remarked:
                self._remarked.add(known)
                self._remark_on(known)
            return known  # It is not remembered, as later labels may show it to be missing.
        if len(self._labels) < limits.MOST_CLASSES and len(text) <= _LONGEST_REMEMBERED:
            self._labels[text] = known
            if known is not None:
                self._remark_on(known)
        return known

    def _label_in(self, text: str) -> str:
        label = tidy(text)
        self._has_numbers |= looks_numeric(label)
        self._has_words |= is_word(label)
        return self._first_spelling(label)

    def _first_spelling(self, label: str) -> str:
        if not (_WHOLE.fullmatch(label) or _SCIENTIFIC.fullmatch(label)):
            return label
        number = float(label.replace(",", "."))
        if len(self._numbers) < limits.MOST_CLASSES:
            self._numbers.setdefault(number, label)
        return self._numbers.get(number, label)

    def _remark_on(self, label: str) -> None:
        loose = loosely(label)
        is_new, first = loose not in self._spellings, self._spellings.setdefault(loose, label)
        if first != label:
            self._note(f"labels {brief(first)} and {brief(label)} count as different classes")
        elif is_new and loose in ("na", "none"):
            self._note(f"label {brief(label)} counts as a class; a missing label is an empty cell")

    def _note(self, message: str) -> None:
        self._notes += 1
        if self._notes <= _MOST_NOTES:
            _log.warning("%s", message)


class TargetReader:
    """A reader of a regression's targets, as numbers."""

    def __init__(self, notation: Notation) -> None:
        self._notation = notation

    def meet(self, cell: Any) -> None:
        """Do nothing, as a number's spelling does not matter."""

    def read(self, cell: Any) -> float | None:
        value = self._notation.value(cell)
        if isinstance(value, str):
            raise InputError(f"the target is {with_advice(value)}")
        return None if math.isnan(value) else checked_target(value)


def _means_no_number(label: str) -> bool:
    return not (looks_numeric(label) or is_word(label) or label.lower() in ("true", "false"))


def loosely(text: str) -> str:
    """Return a key that is the same for spellings that differ only by a likely typing mistake."""
    return as_text(unicodedata.normalize("NFKC", text)).casefold().rstrip(".")


def number_in(notation: Notation, feature: Hashable, cell: Any) -> float:
    value = notation.value(cell)
    if isinstance(value, str):
        raise InputError(f"feature {brief(feature)} is {with_advice(value)}")
    return value


def category_in(cell: Any) -> str | None:
    text = as_text(cell)
    return None if means_missing(text) and type(cell) is not Verbatim else text


def picker(positions: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    start = positions[0] if positions else 0
    if positions == list(range(start, start + len(positions))):
        return operator.itemgetter(slice(start, start + len(positions)))
    return operator.itemgetter(*positions)
