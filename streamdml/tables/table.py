"""A table of any format: named columns, and rows of cells."""

import difflib
import itertools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, cast

from streamdml import limits
from streamdml.errors import InputError, brief
from streamdml.tables.cells import find_notation, is_blank
from streamdml.tables.reading import Reading

_log = logging.getLogger("streamdml")

# Cells are text, or whatever type the format gives. A row that cannot be split is an error.
Row = list[Any] | InputError
Rows = Iterator[tuple[int, Row]]

SAMPLE_ROWS = 1000
_SAMPLE_BYTES, _BYTES_A_CELL, _FEWEST_SAMPLE_ROWS = 16 << 20, 64, 3
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum")
_NO_NAME = re.compile(r"|Unnamed: [\d.]+|__index_level_\d+__")


class Table:
    """Named columns and a stream of rows, each with the line that it starts on.

    The first rows are kept, to infer the columns' kinds from. `header` is the columns' names, or
    their number if they have none. A format that declares them gives `label`, and the names of the
    `nominal` columns.
    """

    def __init__(
        self,
        name: str,
        header: Sequence[str] | int,
        rows: Rows,
        reading: Reading,
        *,
        label: str | None = None,
        nominal: Collection[str] = (),
    ) -> None:
        self.name, self.label, self.nominal = name, label, nominal
        self.is_numbered = isinstance(header, int)
        self._width = header if isinstance(header, int) else len(header)
        require_width(name, self._width)
        names = numbered(header) if isinstance(header, int) else list(map(tidy, header))
        self.columns = self._positions(names)
        self._alike: dict[str, str | None] = {}
        for column in self.columns:
            self._alike[column.casefold()] = None if column.casefold() in self._alike else column

        self._skips_ragged = reading.skip_ragged
        self._rows = self._fitted(rows)
        self._first_rows = take_sample(self._rows)
        if not self._first_rows:
            raise InputError(f"{name} has no rows{'' if self.is_numbered else ', only a header'}")
        self.sample = [row for _, row in self._first_rows if isinstance(row, list)]
        self.notation = find_notation(itertools.chain(*self.sample), reading.decimal)
        for position, column in enumerate(names):
            if column not in self.columns and not all(map(is_blank, self.cells_at(position))):
                _log.warning("column %d has no name, and is left out", position + 1)

    def __iter__(self) -> Rows:
        return itertools.chain(self._first_rows, self._rows)

    def cells_at(self, position: int) -> list[Any]:
        return [row[position] for row in self.sample]

    def lookup(self, name: str) -> str | None:
        """Return the column called `name`, in another letter case if need be."""
        return name if name in self.columns else self._alike.get(tidy(name).casefold())

    def find(self, name: str) -> str:
        found = self.lookup(name)
        if found is not None:
            return found
        lacks = f"{self.name} has no column {brief(name)}"
        if self.is_numbered:
            raise InputError(f"{lacks}: it has no header, so its columns are 1 to {self._width}")
        if near := self.near(name):
            raise InputError(f"{lacks}; did you mean {' or '.join(map(brief, near))}?")
        raise InputError(f"{lacks}; it has {listed(self.columns)}")

    def find_all(self, names: Sequence[str]) -> list[str]:
        """Return the columns called `names`, each of which may be a comma-separated list."""
        parts = ([name] if self.lookup(name) else name.split(",") for name in names)
        return [self.find(part) for part in itertools.chain(*parts)]

    def near(self, name: str) -> list[str]:
        folded = {column.casefold()[:200]: column for column in self.columns}
        return [folded[each] for each in difflib.get_close_matches(name.casefold(), folded)]

    def _positions(self, names: list[str]) -> dict[str, int]:
        columns = {name: place for place, name in enumerate(names) if not _NO_NAME.fullmatch(name)}
        if not columns:
            raise InputError(f"{self.name} has no named column: give the header's columns names")
        for column, count in Counter(names).items():
            if count > 1 and column in columns:
                raise InputError(
                    f"{self.name} has {count} columns called {brief(column)}: rename one, or if "
                    "that line is not the header, give --header LINE (0 for none)"
                )
        return columns

    def _fitted(self, rows: Rows) -> Rows:
        width, needed = self._width, max(self.columns.values()) + 1
        line, row = 0, cast(Row, [])
        for line, row in rows:
            if type(row) is list and len(row) != width:
                # Separators at the end of a row, or of the header alone, are harmless.
                if len(row) >= needed and all(map(is_blank, row[width:])):
                    row = row[:width] + [""] * (width - len(row))
                else:
                    rule = "the other rows have" if self.is_numbered else "the header has"
                    row = InputError(f"{len(row)} cell{'s' * (len(row) > 1)}, where {rule} {width}")
            if type(row) is not list and not self._skips_ragged:
                raise InputError(
                    f"{self.name}, line {line}: {row}; mend it, or pass over such rows with "
                    "--skip-ragged"
                )
            yield line, row
        if isinstance(row, list) and any(_TOTAL.fullmatch(str(cell).strip()) for cell in row):
            _log.warning("line %d may be a row of totals, but is read like any other", line)


def take_sample(rows: Rows) -> list[tuple[int, Row]]:
    """Take the first `SAMPLE_ROWS` rows, or fewer if they are large."""
    sample, size = [], 0
    for line, row in itertools.islice(rows, SAMPLE_ROWS):
        sample.append((line, row))
        if isinstance(row, list):
            size += _BYTES_A_CELL * len(row) + _characters_in(row)
        if size > _SAMPLE_BYTES and len(sample) >= _FEWEST_SAMPLE_ROWS:
            break
    return sample


def _characters_in(row: list[Any]) -> int:
    try:
        return len("".join(row))
    except TypeError:
        return sum(len(cell) for cell in row if isinstance(cell, str))


def require_width(name: str, width: int) -> None:
    limits.require_within(width, limits.MOST_COLUMNS, f"columns in {name}")


def numbered(count: int) -> list[str]:
    return list(map(str, range(1, count + 1)))


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.rstrip("\0").strip())


def listed(names: Collection[Any], most: int = 20) -> str:
    shown = ", ".join(map(brief, itertools.islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
