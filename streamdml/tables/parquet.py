"""Parquet, through pyarrow."""

from collections.abc import Iterator
from typing import Any

from streamdml.tables.columns import tidy
from streamdml.tables.libraries import optional, reporting_damage
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from streamdml.tables.table import Rows, Table, require_width

_FIRST_ROWS, _CELLS_A_BATCH = 64, 100_000
_SPARK_VECTOR = ["type", "size", "indices", "values"]


def read_parquet(file: InputFile, reading: Reading) -> Table:
    library = optional("pyarrow.parquet", file.name, "parquet")
    with reporting_damage(file.name, "Parquet"):
        stored = library.ParquetFile(file.seekable(), buffer_size=1 << 16, pre_buffer=False)
        names = _index_first(stored.schema_arrow)
        require_width(file.name, len(names))
        nested = [field.name for field in stored.schema_arrow if field.type.num_fields]
        firsts = {tidy(name): _first_value(file.name, stored, name) for name in nested}
    lists = {name: first for name, first in firsts.items() if isinstance(first, list)}
    rows = _rows(file.name, stored, len(names) + sum(map(len, lists.values())))
    return Table(file.name, names, rows, reading, late_values=lists)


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


def _first_value(name: str, stored: Any, column: str) -> Any:
    for batch in stored.iter_batches(_FIRST_ROWS, columns=[column], use_threads=False):
        if len(values := batch.column(0).drop_null()):
            return _cells(name, values[:1])[0]
    return None


def _rows(name: str, stored: Any, width: int) -> Rows:
    number = 0
    with reporting_damage(name, "Parquet"):
        for batch in _batches(stored, 1 + _CELLS_A_BATCH // width):
            for cells in zip(*(_cells(name, column) for column in batch.columns), strict=True):
                number += 1
                yield number, list(cells)


def _cells(name: str, column: Any) -> list[Any]:
    kind = column.type
    if not kind.num_fields and str(kind).startswith(("time", "duration")):
        column = column.cast("string")  # Python's own times have no nanoseconds.
    cells: list[Any] = column.to_pylist()
    if [kind.field(place).name for place in range(kind.num_fields)] == _SPARK_VECTOR:
        return [cell and _spark_vector(name, cell) for cell in cells]
    return cells


def _spark_vector(name: str, vector: dict[str, Any]) -> Any:
    if vector["type"] == 1:  # A dense one has only its values.
        return vector["values"]
    require_width(name, vector["size"])
    elements = [0.0] * vector["size"]
    for index, value in zip(vector["indices"], vector["values"], strict=True):
        if not 0 <= index < len(elements):
            raise ValueError(f"a vector of size {len(elements)} has the index {index}")
        elements[index] = value
    return elements
