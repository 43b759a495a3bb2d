"""Data frames in and out: pandas, polars, pyarrow, or whatever else narwhals knows.

River and narwhals are imported only once a frame turns up.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.validation.values import Floats, to_numbers
from streamdml.errors import InputError


def is_frame(table: Any) -> bool:
    return hasattr(table, "columns")


def column_names(table: Any) -> list[Hashable]:
    return list(_wrap(table).columns)


def read_columns(table: Any, positions: Sequence[int]) -> Floats:
    """Return the columns at `positions` as checked numbers."""
    from river.utils.dataframe import to_numpy

    frame = _wrap(table)
    if not positions:
        return np.empty((len(frame), 0))
    frame = frame[:, list(positions)]
    if all(dtype.is_numeric() for dtype in frame.schema.dtypes()):
        return to_numbers(to_numpy(frame), frame.columns)
    cells = np.empty(frame.shape, dtype=object)
    for position, column in enumerate(frame.iter_columns()):
        cells[:, position] = np.fromiter(column.to_list(), dtype=object)
    return to_numbers(cells, frame.columns)


def read_cells(table: Any, name: Hashable) -> list[Any]:
    return list(_wrap(table).get_column(name).to_list())


def other_than_numbers(table: Any) -> list[Hashable]:
    """Return the names of the columns whose type is not numeric."""
    return [name for name, dtype in _wrap(table).schema.items() if not dtype.is_numeric()]


def is_categorical(table: Any, name: Hashable) -> bool:
    import narwhals.stable.v2 as nw

    return isinstance(_wrap(table).schema[name], nw.Categorical | nw.Enum)


def to_dicts(table: Any) -> list[dict[Hashable, Any]]:
    return list(_wrap(table).rows(named=True))


def to_list(column: Any) -> list[Any]:
    """Return a series, an array or any iterable as a list of Python values."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def take_rows(table: Any, positions: NDArray[np.intp]) -> Any:
    """Return some rows of a frame, a series, an array or a list, as the same kind of thing."""
    import narwhals.stable.v2 as nw

    wrapped = nw.from_native(table, allow_series=True, pass_through=True)
    if wrapped is not table:
        return wrapped[positions].to_native()
    if hasattr(table, "shape"):
        return table[positions]
    rows = to_list(table)
    return [rows[position] for position in positions]


def table_like(source: Any, values: Floats, columns: Sequence[Hashable]) -> Any:
    """Return `values` as a frame of the same library and index as `source`, if that is a frame."""
    from river.utils.dataframe import to_native_frame

    if not is_frame(source):
        return values
    return to_native_frame(dict(zip(columns, values.T, strict=True)), like=_wrap(source))


def column_like(source: Any, values: list[Any]) -> Any:
    """Return `values` as a series of the same library and index as `source`, if that is a frame."""
    from river.utils.dataframe import to_native_series

    if is_frame(source):
        return to_native_series(values, name=None, like=_wrap(source))
    kinds = set(map(type, values))
    uniform = len(kinds) == 1 and kinds <= {str, int, float, bool}
    array: NDArray[Any] = np.array(values) if uniform else np.fromiter(values, dtype=object)
    return array


def _wrap(table: Any) -> Any:
    import narwhals.stable.v2 as nw
    from narwhals.exceptions import NarwhalsError

    try:
        return nw.from_native(table, eager_only=True)
    except (TypeError, NarwhalsError) as error:
        raise InputError(f"cannot read this frame: {error}") from None
