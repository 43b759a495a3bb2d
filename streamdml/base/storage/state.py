"""A saved state, and the checks on each value that is read back from one."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

_NUMBERS_IN_A_BLOCK = 1 << 18


class Rows:
    """A table that is kept as its rows, so that saving it needs no copy. They never change.

    A state may hold one in place of an array. It is an array again when loaded or unpickled.
    """

    def __init__(self, rows: Sequence[NDArray[Any]], width: int) -> None:
        self.rows, self.shape = rows, (len(rows), width)
        self.dtype = np.result_type(*{row.dtype for row in rows} or [np.float64])
        self.nbytes = len(rows) * width * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.array(self.rows, dtype or self.dtype).reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    def copy(self) -> "Rows":
        return self

    def blocks(self) -> Iterator[NDArray[Any]]:
        step = _NUMBERS_IN_A_BLOCK // (self.shape[1] + 1) + 1
        for start in range(0, len(self.rows), step):
            yield np.concatenate(self.rows[start : start + step], dtype=self.dtype)


class State(NamedTuple):
    """Whatever can be saved, as JSON values and plain arrays."""

    values: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def copy(self) -> "State":
        """Return it with arrays of its own, as a model may give and take its live ones."""
        return State(self.values, {name: array.copy() for name, array in self.arrays.items()})


def typed(value: Any, kind: type[T]) -> T:
    """Return a saved value if it is of this type. A wrong one would fail long after loading."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
