"""Parquet, through pyarrow. A column of lists of one length, such as embeddings, is spread out."""

from collections.abc import Iterator
from typing import Any

from streamdml.errors import InputError, brief
from streamdml.tables.libraries import optional, reporting_damage
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from streamdml.tables.table import Row, Rows, Table, require_width

_FIRST_ROWS, _CELLS_A_BATCH = 64, 100_000


def read_parquet(file: InputFile, reading: Reading) -> Table:
    library = optional("pyarrow.parquet", file.name, "parquet")
    with reporting_damage(file.name, "Parquet"):
        stored = library.ParquetFile(file.seekable(), buffer_size=1 << 16, pre_buffer=False)
        names = _index_first(stored.schema_arrow)
        require_width(file.name, len(names))
        first = next(_batches(stored, _FIRST_ROWS), None)
        lengths = [0] * len(names) if first is None else list(map(_length, first.columns))
    require_width(file.name, sum(length or 1 for length in lengths))
    header = [
        f"{name}[{place}]" if length else name
        for name, length in zip(names, lengths, strict=True)
        for place in range(length or 1)
    ]
    return Table(file.name, header, _rows(file.name, stored, lengths, len(header)), reading)


def _index_first(schema: Any) -> list[str]:
    """Return the column names, with any pandas index first.

    pandas stores its index last, where it would be taken for the label.
    """
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return sorted(schema.names, key=lambda name: name not in index)


def _batches(stored: Any, rows: int) -> Iterator[Any]:
    names = _index_first(stored.schema_arrow)
    for batch in stored.iter_batches(rows, use_threads=False):
        yield batch if names == batch.schema.names else batch.select(names)


def _length(column: Any) -> int:
    """Return the length of a column's lists if they are numeric and equally long, and else 0."""
    lists = [cell for cell in column.to_pylist() if isinstance(cell, list)]
    is_numeric = all(isinstance(part, int | float | None) for cell in lists for part in cell)
    return len(lists[0]) if is_numeric and len(set(map(len, lists))) == 1 else 0


def _rows(name: str, stored: Any, lengths: list[int], width: int) -> Rows:
    number, names = 0, _index_first(stored.schema_arrow)
    with reporting_damage(name, "Parquet"):
        for batch in _batches(stored, 1 + _CELLS_A_BATCH // width):
            for cells in zip(*map(_cells, batch.columns), strict=True):
                number += 1
                yield number, _spread(cells, names, lengths) if any(lengths) else list(cells)


def _cells(column: Any) -> list[Any]:
    is_nested = column.type.num_fields > 0
    if is_nested or not str(column.type).startswith(("time", "duration")):
        cells: list[Any] = column.to_pylist()
        return cells
    return _cells(column.cast("string"))  # Python's own times have no nanoseconds.


def _spread(cells: tuple[Any, ...], names: list[str], lengths: list[int]) -> Row:
    row = []
    for cell, name, length in zip(cells, names, lengths, strict=True):
        if not length:
            row.append(cell)
        elif cell is None or len(cell) == length:
            row += cell or [None] * length
        else:
            return InputError(f"{brief(name)} has {len(cell)} values, where others have {length}")
    return row
