"""Making a state's large arrays smaller, with no loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage.state import State, typed

_FEWEST_NUMBERS = 1 << 17


def compacted(state: State) -> State:
    """Return a state that holds equal arrays once, and as singles any doubles that are singles."""
    arrays, large = dict(state.arrays), dict[str, NDArray[Any]]()
    copies, singles = {}, []
    for name, array in state.arrays.items():
        if (
            not isinstance(array, np.ndarray)
            or array.dtype != np.float64
            or array.size < _FEWEST_NUMBERS
        ):
            continue
        if first := next((key for key, other in large.items() if _same(array, other)), None):
            copies[name] = first
            del arrays[name]
            continue
        large[name] = array
        with np.errstate(over="ignore"):
            single = array.astype(np.float32)
        if _same(array, single.astype(np.float64)):
            arrays[name] = single
            singles.append(name)
    notes = {"compact": {"copies": copies, "singles": singles}} if copies or singles else {}
    return State(state.values | notes, arrays)


def expanded(state: State) -> State:
    """Undo `compacted`."""
    values, arrays = dict(state.values), dict(state.arrays)
    if notes := values.pop("compact", None):
        for name in typed(notes["singles"], list[str]):
            arrays[name] = arrays[name].astype(np.float64)
        for name, first in typed(notes["copies"], dict[str, str]).items():
            arrays[name] = arrays[first].copy()
    return State(values, arrays)


def _same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Tell whether two arrays of doubles have the same bits, as NaN equals nothing."""
    return a is b or np.array_equal(a.view(np.int64), b.view(np.int64))
