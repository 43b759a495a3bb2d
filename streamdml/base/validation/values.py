"""What counts as a number, and what counts as missing."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.errors import InputError, brief, in_row

Floats = NDArray[np.float64]

# Far enough under the square root of the largest float that sums of squares stay finite.
LARGEST_VALUE = 1e150

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)

# These are missing only among numbers, as "none" may be a category.
_PLACEHOLDERS = "none", "missing", "n.a.", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"
MISSING_WORDS = frozenset(
    ["", "na", "n/a", "#n/a", "#na", "<na>", "nan", "nat", "null", "?", "\\n"]
)
NO_NUMBER = MISSING_WORDS.union(_PLACEHOLDERS)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas' own


def to_number(value: Any, feature: Hashable) -> float:
    """Return a feature's value as a float, NaN if it is missing."""
    if isinstance(value, np.generic):
        value = value.item() if value.dtype.kind not in "mM" else str(value)
    if is_missing(value):
        return math.nan
    try:
        number = math.ldexp(value, 0)  # Unlike float(), this does not parse text.
    except OverflowError:
        number = LARGEST_VALUE * 2
    except (TypeError, ValueError):
        raise InputError(f"feature {brief(feature)} is {brief(value)}, not a number") from None
    if math.isinf(number):
        raise InputError(f"feature {brief(feature)} is infinite")
    if abs(number) > LARGEST_VALUE:
        raise InputError(
            f"feature {brief(feature)} is {brief(value)}, too large to square "
            f"(the limit is {LARGEST_VALUE:g})"
        )
    return number


def read_number(value: Any, feature: Hashable) -> float:
    """Do as `to_number`, but also take text that spells a number or a missing value."""
    if isinstance(value, str):
        if value.strip().lower() in NO_NUMBER:
            return math.nan
        value = float(value) if spells_number(value) else value
    return to_number(value, feature)


def spells_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip()))


def is_sparse(values: Any) -> bool:
    """Tell whether this is one of SciPy's sparse matrices, without importing SciPy."""
    return hasattr(values, "toarray")


def as_array(values: Any) -> NDArray[Any]:
    """Make an array in which each value keeps its identity, so that an error can name it."""
    if is_sparse(values):
        raise InputError(
            "sparse matrices are not taken here: pass dense rows, as from .toarray(), or use "
            "SparseMetric, or batch LMNN or NCA with n_components"
        )
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("the rows are not all of one length, or a value is a list") from None
    # NumPy turns a list of numbers and text into text throughout.
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def to_numbers(table: NDArray[Any], features: Sequence[Hashable], *, copy: bool = True) -> Floats:
    """Check a table with a column for each of `features`, and return it as floats."""
    if table.dtype.kind in "biuf":
        numbers = np.asarray(table).astype(np.float64, order="C", copy=copy)
        # This wakes no thread of BLAS, and gives no overflow warning. NaN fails it, and is fine.
        if np.einsum("i,i", numbers.ravel(), numbers.ravel()) < LARGEST_VALUE**2:
            return numbers
        suspects = np.abs(numbers) > LARGEST_VALUE
    else:
        numbers = np.empty(table.shape)
        suspects = np.ones(table.shape, dtype=bool)
    for row, column in np.argwhere(suspects):
        try:
            numbers[row, column] = to_number(table[row, column], features[column])
        except InputError as error:
            raise in_row(error, row, len(table)) from None
    return numbers
