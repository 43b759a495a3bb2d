"""A table of any format: named columns, and rows of cells."""

import copy
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, cast

from streamdml.base import limits
from streamdml.errors import InputError
from streamdml.tables.cells import find_notation, is_blank
from streamdml.tables.columns import Columns, tidy
from streamdml.tables.reading import Reading

_log = logging.getLogger("streamdml")

# Cells are text, or whatever type the format gives. A row that cannot be split is an error.
Row = list[Any] | InputError
Rows = Iterator[tuple[int, Row]]

SAMPLE_ROWS = 1000
_SAMPLE_BYTES, _BYTES_A_CELL, _FEWEST_SAMPLE_ROWS = 16 << 20, 64, 3
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum")


class WeightedRow(list[Any]):
    """The cells of a row whose weight is not 1."""

    def __init__(self, cells: list[Any], weight: float) -> None:
        super().__init__(cells)
        self.weight = weight


class Table(Columns):
    """Named columns and a stream of rows, each with the line that it starts on.

    The first rows are kept, to infer the columns' kinds from. `header` is the columns' names, or
    their number if they have none. A format that declares them gives `label`, and the names of the
    `nominal` columns. One that can look ahead gives the first value of some columns as
    `late_values`, in case the first rows have none.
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
        late_values: Mapping[str, Any] | None = None,
    ) -> None:
        self.label, self.nominal, self.late_values = label, nominal, late_values or {}
        require_width(name, header if isinstance(header, int) else len(header))
        names = numbered(header) if isinstance(header, int) else list(map(tidy, header))
        super().__init__(name, names, is_numbered=isinstance(header, int))
        self._reading = reading
        self._start(self._fitted(rows))
        self.notation = find_notation(itertools.chain(*self.sample), reading.decimal)
        for position, column in enumerate(names):
            if column not in self.columns and not all(map(is_blank, self.cells_at(position))):
                _log.warning("column %d has no name, and is left out", position + 1)

    def __iter__(self) -> Rows:
        return itertools.chain(self._first_rows, self._rows)

    def cells_at(self, position: int) -> list[Any]:
        return [row[position] for row in self.sample]

    def widen(self, lengths: Mapping[str, int], spread: Callable[[list[Any]], Row]) -> None:
        """Make columns `v[0]`, `v[1]`, ... of each `v` in `lengths`, as `spread` does in a row."""
        elements = {name: [f"{name}[{n}]" for n in range(lengths[name])] for name in lengths}
        self._elements = {name.casefold(): elements[name] for name in elements}
        self._set_names([each for name in self._names for each in elements.get(name, [name])])
        self._start(self._spread(iter(self), spread))

    def _start(self, rows: Rows) -> None:
        self._rows, self._first_rows = rows, take_sample(rows)
        if not self._first_rows:
            only = "" if self.is_numbered else ", only a header"
            raise InputError(f"{self.name} has no rows{only}")
        self.sample = [row for _, row in self._first_rows if isinstance(row, list)]

    def _spread(self, rows: Rows, spread: Callable[[list[Any]], Row]) -> Rows:
        for line, row in rows:
            if isinstance(row, list):
                row = spread(copy.copy(row))  # The sample would keep the wide rows.
            if not (isinstance(row, list) or self._reading.skip_ragged):
                raise ragged_error(self.name, line, row)
            yield line, row

    def _fitted(self, rows: Rows) -> Rows:
        width, needed = len(self._names), max(self.columns.values()) + 1
        line, row, advice = 0, cast(Row, []), ""
        for line, row in rows:
            if isinstance(row, list) and len(row) != width:
                # Separators at the end of a row, or of the header alone, are harmless.
                if len(row) >= needed and all(map(is_blank, row[width:])):
                    row[width:] = []
                    row += [""] * (width - len(row))
                else:
                    if self._reading.separator == "\t" and len(row) - row.count("") == width:
                        advice = "count a run of tabs as one with --separator tabs"
                    rule = "the other rows have" if self.is_numbered else "the header has"
                    row = InputError(f"{len(row)} cell{'s' * (len(row) > 1)}, where {rule} {width}")
            if not (isinstance(row, list) or self._reading.skip_ragged):
                raise ragged_error(self.name, line, row, advice)
            yield line, row
        if isinstance(row, list) and any(_TOTAL.fullmatch(str(cell).strip()) for cell in row):
            _log.warning("line %d may be a row of totals, but is read like any other", line)


def ragged_error(name: str, line: int, error: InputError, advice: str = "") -> InputError:
    advice = advice or "pass over such rows with --skip-ragged"
    return InputError(f"{name}, line {line}: {error}; mend it, or {advice}")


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
        elements = sum(len(cell) for cell in row if isinstance(cell, list))
        return _BYTES_A_CELL * elements + sum(len(cell) for cell in row if isinstance(cell, str))


def require_width(name: str, width: int) -> None:
    limits.require_within(width, limits.MOST_COLUMNS, f"columns in {name}")


def numbered(count: int) -> list[str]:
    return list(map(str, range(1, count + 1)))
