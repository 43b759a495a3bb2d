"""A CSV table: its header, and its rows as dicts of numbers."""

import csv
import difflib
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from streamdml.errors import InputError, brief
from streamdml.stream import dialect
from streamdml.stream.text import Line, TextFile, repaired

Row = list[str] | InputError


class Table:
    """Rows with the line that each starts on. A row that cannot be split comes as its error."""

    def __init__(self, file: TextFile, named: Sequence[str] = ()) -> None:
        """`named` are the columns that the user has mentioned, which vouch for the header."""
        self._file = file
        self._dialect = dialect.sniff(file.peek(dialect.SAMPLE_LINES))
        for line in file:
            if line[0] == self._dialect.header_line:
                file.put_back([line])
                break
            if re.search(r"\w", line[1]):
                warnings.warn(f"line {line[0]} is above the header, and left out", stacklevel=1)
        self._width = 0
        self._rows = self._split_rows()
        number, header = next(self._rows, (1, InputError("it is empty")))
        if isinstance(header, InputError):
            raise InputError(f"{file.name}, line {number}: cannot read the header: {header}")
        self._width = len(header)
        self.columns = self._name_columns([cell.strip() for cell in header], named)
        self._first_rows = list(itertools.islice(self._rows, dialect.SAMPLE_LINES))

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        return itertools.chain(self._first_rows, self._rows)

    def find(self, name: str) -> str:
        found = self.lookup(name)
        if found is None:
            near = difflib.get_close_matches(name, self.columns) or list(self.columns)
            raise InputError(f"{self._file.name} has no column {brief(name)}; it has {brief(near)}")
        return found

    def lookup(self, name: str) -> str | None:
        """Return the column called `name`, in another letter case if need be."""
        if name in self.columns:
            return name
        alike = [column for column in self.columns if column.lower() == name.strip().lower()]
        return alike[0] if len(alike) == 1 else None

    def text_columns(self, columns: dict[str, int]) -> list[str]:
        """Return those of `columns` that hold text in each of the first rows."""
        rows = [row for _, row in self._first_rows if isinstance(row, list)]
        return [
            name
            for name, position in columns.items()
            if rows and all(isinstance(self._dialect.number(row[position]), str) for row in rows)
        ]

    def cells(self, row: Row) -> list[str]:
        if isinstance(row, InputError):
            raise row
        return row

    def numbers(self, row: Row, columns: dict[str, int]) -> dict[str, float | str | None]:
        cells, number = self.cells(row), self._dialect.number
        return {name: number(cells[position]) for name, position in columns.items()}

    def _name_columns(self, header: list[str], named: Sequence[str]) -> dict[str, int]:
        name = self._file.name
        values = [value for value in map(self._dialect.number, header) if isinstance(value, float)]
        # pandas numbers the columns that have no name.
        counts_up = len(values) > 1 and values == list(range(len(values)))
        if 2 * len(values) >= len(header) and not counts_up and set(named).isdisjoint(header):
            raise InputError(
                f"{name} has numbers where its header should be: add a line of column names"
            )
        columns = {
            column: position
            for position, column in enumerate(header)
            if not re.fullmatch(r"|Unnamed: \d+", column)
        }
        if not columns:
            raise InputError(f"{name} has no named column: give the header's columns names")
        for column, count in Counter(header).items():
            if count > 1 and column in columns:
                raise InputError(f"{name} has {count} columns called {brief(column)}")
        for position, column in enumerate(header):
            if column not in columns and any(header[position:]):
                warnings.warn(f"column {position + 1} has no name, and is left out", stacklevel=1)
        return columns

    def _split_rows(self) -> Iterator[tuple[int, Row]]:
        taken: list[Line] = []

        def lines() -> Iterator[str]:
            for line in self._file:
                taken.append(line)
                yield repaired(line[1])

        delimiter = self._dialect.delimiter
        reader = dialect.split_lines(lines(), delimiter)
        while True:
            taken.clear()
            row: Row
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                row = InputError(f"cannot be split into cells: {error}")
            if isinstance(row, list):
                if not any(map(str.strip, row)):
                    if len(row) > 1:
                        warnings.warn("rows whose cells are all empty are left out", stacklevel=1)
                    continue
                row = self._fitted(row, taken)
            if isinstance(row, InputError) and len(taken) > 1:
                # A stray quote ran on into the next lines, which are rows of their own.
                self._file.put_back(taken[1:])
                reader = dialect.split_lines(lines(), delimiter)
            yield taken[0][0], row

    def _fitted(self, cells: list[str], lines: list[Line]) -> Row:
        if len(lines) > 1 and not self._is_well_quoted(lines):
            return InputError("a quote is opened and never closed")
        if not self._width or len(cells) == self._width:
            return cells
        # Separators at the end of a row, or of the header alone, are harmless.
        if len(cells) > max(self.columns.values()) and not any(cells[self._width :]):
            return cells
        return InputError(f"{len(cells)} cells, where the header has {self._width}")

    def _is_well_quoted(self, lines: list[Line]) -> bool:
        texts, delimiter = [text for _, text in lines], self._dialect.delimiter
        try:
            list(dialect.split_lines(texts, delimiter, strict=True))
        except csv.Error:
            return False
        return True
