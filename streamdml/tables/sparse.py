"""A table whose rows state only some of their cells, and the points in such rows."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from streamdml.base.categories import Indicator
from streamdml.errors import InputError, brief
from streamdml.tables.cells import Notation, find_notation
from streamdml.tables.columns import Columns
from streamdml.tables.points import category_in, number_in
from streamdml.tables.reading import Reading
from streamdml.tables.table import ragged_error

# What a reader calls if it is about to make a wide file of mostly zeros dense.
OnMostlyZeros = Callable[[], None] | None

_WIDEST_NARROW, _MOST_SPARSE_SHARE = 256, 0.1
_ZEROS = frozenset(["0", "f", "false", "n", "no"])


class SparseRow(NamedTuple):
    """The cells that a row states, by column, and its weight."""

    cells: dict[str, str]
    weight: float = 1.0


SparseRows = Iterator[tuple[int, SparseRow | InputError]]


class SparseTable:
    """A stream of sparse rows, each with its line. Nothing is inferred from them.

    `nominal` has the value that each column of categories has where a row leaves it out. `texts`
    are the columns that are neither numbers nor categories. `label` is the format's own.
    """

    def __init__(
        self,
        columns: Columns,
        rows: SparseRows,
        reading: Reading,
        *,
        label: str | None = None,
        nominal: Mapping[str, str] | None = None,
        texts: Collection[str] = (),
    ) -> None:
        self.name, self.columns, self.label = columns.name, columns, label
        self.nominal, self.texts = nominal or {}, texts
        self.notation: Notation = find_notation((), reading.decimal)
        self._rows, self._skips_ragged = rows, reading.skip_ragged

    def __iter__(self) -> SparseRows:
        for line, row in self._rows:
            if isinstance(row, InputError) and not self._skips_ragged:
                raise ragged_error(self.name, line, row)
            yield line, row

    def cell(self, row: SparseRow, column: str) -> str:
        return row.cells.get(column, self.nominal.get(column, "0"))


class SparsePointReader:
    """A reader of the features that are not 0, at a cost that follows their number.

    It reads the `chosen` columns, or all if there are none, but not those that are `left_out`.
    `categories` are read as such, besides the nominal columns.
    """

    def __init__(
        self,
        table: SparseTable,
        *,
        chosen: Collection[str] = (),
        left_out: Collection[str] = (),
        categories: Collection[str] = (),
    ) -> None:
        self._table, self._chosen, self._left_out = table, set(chosen), set(left_out)
        absent = dict.fromkeys(categories, "0") | dict(table.nominal)
        # A word's attribute {0,1} is a number in all but name: its 0 would make every row dense.
        self._zeros = {
            name: value if value.lower() in _ZEROS else None for name, value in absent.items()
        }
        self._defaults = {
            name: value
            for name, value in absent.items()
            if self._zeros[name] is None and self._is_read(name)
        }
        self._indicator = functools.lru_cache(1 << 16)(self._new_indicator)

    def read(self, row: SparseRow | InputError) -> dict[Any, float]:
        if isinstance(row, InputError):
            raise row
        cells = {name: cell for name, cell in row.cells.items() if self._is_read(name)}
        categories = self._defaults.copy()
        if self._zeros:
            categories |= {name: cells.pop(name) for name in list(cells) if name in self._zeros}
        notation = self._table.notation
        values = notation.plain_numbers(list(cells.values())) or (
            number_in(notation, name, cell) for name, cell in cells.items()
        )
        point = {name: value for name, value in zip(cells, values, strict=True) if value}
        for name, cell in categories.items():
            if (category := category_in(cell)) not in (None, self._zeros[name]):
                point[self._indicator(name, category)] = 1.0
        return point

    def _is_read(self, column: str) -> bool:
        return column not in self._left_out and (not self._chosen or column in self._chosen)

    def _new_indicator(self, column: str, category: str) -> Indicator:
        name = Indicator(column, category)
        if name in self._table.columns.columns:
            raise InputError(f"two features would be called {brief(str(name))}: rename a column")
        return name


def report_zeros(notify: OnMostlyZeros, width: int, rows: int, stated_cells: int) -> None:
    """Call `notify` if a table is wide, and its rows state few of their cells."""
    if notify and width > _WIDEST_NARROW and stated_cells < _MOST_SPARSE_SHARE * width * rows:
        notify()
