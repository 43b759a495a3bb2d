"""Detection of the header of a text table or a worksheet, if it has one, under any titles."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from streamdml.base.categories import as_text
from streamdml.errors import InputError
from streamdml.tables.cells import is_blank, is_word, looks_numeric, vector_text
from streamdml.tables.columns import tidy
from streamdml.tables.reading import Reading
from streamdml.tables.table import Rows, Table, require_width, take_sample

_log = logging.getLogger("streamdml")

USUAL_LABELS = ("label", "class", "target")

_MOST_TITLES, _INSPECTED_ROWS, _INSPECTED_COLUMNS = 100, 50, 200


def headed_table(name: str, rows: Rows, reading: Reading, named: Sequence[str]) -> Table:
    """Find the header among `rows`, and return the table. It should have the `named` columns."""
    if reading.header:
        rows = itertools.dropwhile(lambda row: row[0] < (reading.header or 0), rows)
    sample = take_sample(rows)
    split = [(line, row) for line, row in sample if isinstance(row, list)]
    if reading.header and not (split and split[0][0] == reading.header):
        raise InputError(f"{name} has no header on line {reading.header}")
    if not split:
        why = f"line {sample[0][0]}: {sample[0][1]}" if sample else "it has only empty cells"
        raise InputError(f"{name} has no rows ({why})")
    grid = _Grid([row for _, row in split])
    require_width(name, grid.width)
    start, is_header = grid.start(named) if reading.header is None else (0, reading.header > 0)
    line, first = split[start]
    if sample[0][0] < line:
        _log.warning("what is above line %d is left out as a title; see --header", line)
    body = itertools.chain((row for row in sample if row[0] >= line + is_header), rows)
    if not is_header:
        if reading.header is None:
            _log.warning(
                "%s has no header, so its columns are numbered from 1; if line %d is one, give "
                "--header %d",
                *(name, line, line),
            )
        return Table(name, grid.used_width(start), body, reading)
    header = [cell if isinstance(cell, str) else as_text(cell) for cell in first]
    if reading.header is None and (grid.is_data(first) or grid.is_repeated(first)):
        _log.warning("line %d is taken for the header; if it is data, give --header 0", line)
    below = [row for _, row in split[start + 1 :]]
    if _lacks_a_name(len(header), below):
        if len({row[0] for row in below}) == len(below):
            header.insert(0, "")  # R's write.table gives its row names no header cell.
        elif _lead_with_class(below) and _words(header).isdisjoint(USUAL_LABELS):
            _log.warning("the header has no name for the first column, so it is called 'class'")
            header.insert(0, "class")
        else:
            raise InputError(
                f"{name}, line {split[start + 1][0]}: {len(header) + 1} cells, where the header "
                f"has {len(header)}, and so on in the rows below: add the missing name to line "
                f"{line}, or put quotes around the cells that hold the separator"
            )
    return Table(name, header, body, reading)


class _Grid:
    """The first rows of a table, of which the later half shows what a row of data is like."""

    def __init__(self, rows: list[list[Any]]) -> None:
        self._rows, later = rows, rows[len(rows) // 2 :]
        self.width = Counter(map(len, later)).most_common(1)[0][0]
        body = [row[:_INSPECTED_COLUMNS] for row in later if len(row) == self.width][
            :_INSPECTED_ROWS
        ]
        self._usual_count = min(_filled(row) for row in later if len(row) == self.width)
        self._numeric = [
            position
            for position, cells in enumerate(zip(*body, strict=True))
            if sum(map(_is_value, cells)) > sum(map(_is_name, cells))
        ]

    def start(self, named: Sequence[str]) -> tuple[int, bool]:
        """Return the first row that is not a title, and whether it is a header."""
        top = [pair for pair in enumerate(self._rows[:_MOST_TITLES]) if self._is_full(pair[1])]
        if not top:
            return 0, not self.is_data(self._rows[0])
        names = {tidy(name).casefold() for name in named if is_word(name)}
        for place, row in top if names else ():
            if self._fits(row) and not names.isdisjoint(_words(row)):
                return place, True
        above = list(itertools.takewhile(lambda pair: not self.is_data(pair[1]), top))
        if not above:
            return top[0][0], self._is_header_of_numbers(*top[0])
        # Names of groups above the header, and units below it, repeat themselves or have gaps.
        return max(above, key=lambda pair: (self._fits(pair[1]), len(_words(pair[1]))))[0], True

    def is_data(self, row: list[Any]) -> bool:
        if self._numeric:
            cells = [row[position] for position in self._numeric if position < len(row)]
            return any(map(_is_value, cells)) and not any(map(_is_name, cells))
        positions = range(min(len(row), _INSPECTED_COLUMNS))
        return 2 * sum(self._recurs(row, position) for position in positions) > len(positions)

    def is_repeated(self, row: list[Any]) -> bool:
        """Tell whether the last cell comes again below, as a label does and a name does not."""
        return not is_blank(row[-1]) and self._recurs(row, len(row) - 1)

    def used_width(self, start: int) -> int:
        """Return the number of columns. A separator at the end of every row adds none."""
        last = (row[-1] for row in self._rows[start:] if len(row) == self.width)
        return self.width - (self.width > 1 and all(map(is_blank, last)))

    def _is_full(self, row: list[Any]) -> bool:
        """Tell whether a row fills enough cells not to be a title.

        A title fills few cells, even where a spreadsheet has padded it to the full width.
        """
        if len(row) == self.width and not is_blank(row[-1]) and self.is_data(row):
            return True
        count = _filled(row)
        return 2 * count > self.width or count >= max(self._usual_count, min(self.width, 2))

    def _fits(self, row: list[Any]) -> bool:
        return len(row) >= self.width - 1 and all(map(is_blank, row[self.width :]))

    def _recurs(self, row: list[Any], position: int) -> bool:
        others = (other for other in self._rows if other is not row and position < len(other))
        return any(other[position] == row[position] for other in others)

    def _is_header_of_numbers(self, place: int, row: list[Any]) -> bool:
        """Tell whether a row of numbers is a header.

        Examples are years, wavelengths, and the 0, 1, 2 of pandas' columns that have no name.
        """
        if not _words(row).isdisjoint(USUAL_LABELS):
            return True
        texts = [as_text(cell) for cell in row if looks_numeric(cell)]
        if len(texts) > 1 and texts == list(map(str, range(len(texts)))):
            return True
        try:
            rises = all(a < b for a, b in itertools.pairwise(map(float, texts)))
        except ValueError:
            return False
        words = [position for position, cell in enumerate(row[: self.width]) if is_word(cell)]
        following = self._rows[place + 1 :][:_INSPECTED_ROWS]
        # A word that occurs once, above a column whose words repeat, is that column's name.
        return (
            rises
            and len(texts) > 1
            and any(
                not self._recurs(row, position)
                and 4 * len({str(other[position : position + 1]) for other in following})
                <= len(following)
                for position in words[:_INSPECTED_COLUMNS]
            )
        )


def _is_value(cell: Any) -> bool:
    """Tell whether a cell is a number or a vector. A unit, such as [cm], is neither."""
    elements = (vector_text(cell) or "")[:200]
    return looks_numeric(cell) or bool(re.search(r"\d\S*[,\s]+\S*\d", elements))


def _is_name(cell: Any) -> bool:
    return is_word(cell) and not _is_value(cell)


def _filled(row: list[Any]) -> int:
    return len(row) - sum(map(is_blank, row))


def _words(row: list[Any]) -> set[str]:
    return {tidy(cell).casefold() for cell in row if is_word(cell)}


def _lacks_a_name(named: int, rows: list[list[Any]]) -> bool:
    """Tell whether every row has one cell more than the header."""
    return (
        len(rows) > 2
        and all(len(row) == named + 1 for row in rows)
        and not all(is_blank(row[-1]) for row in rows)
    )


def _lead_with_class(rows: list[list[Any]]) -> bool:
    """Tell whether each row is a word and then numbers, which no decimal comma has split."""
    others = [cell for row in rows[:_INSPECTED_ROWS] for cell in row[1:]]
    return (
        all(is_word(row[0]) for row in rows)
        and not any(map(is_word, others))
        and any("." in str(cell) for cell in others)
    )
