"""Checks on what comes with the points: labels, weights, similarities and distances."""

import copy
import enum
import math
from collections.abc import Callable, Hashable, Sized
from typing import Any, TypeVar

import numpy as np

from streamdml.base import limits
from streamdml.base.validation import frames
from streamdml.base.validation.nesting import require_small_keys
from streamdml.base.validation.values import Floats, is_missing
from streamdml.errors import InputError, brief, in_row

T = TypeVar("T")

LARGEST_AMOUNT = 1e100
PLAIN_KEYS = frozenset({str, int, bool, float})
_NEVER_UNWRAPPED = (np.generic, enum.Enum, type)


def checked_key(key: Any, role: str) -> Hashable:
    """Return a label, an id or a group's name as a plain Python value."""
    if type(key) is str or (type(key) is int and key.bit_length() <= 64):
        return key
    key = unwrapped(key, role)
    if isinstance(key, int):
        require_small_keys([key], role)
    if is_missing(key):
        raise InputError(f"the {role} is missing")
    try:
        hash(key)
    except TypeError:
        raise InputError(f"the {role} {brief(key)} is not hashable") from None
    plain: Hashable = key.item() if isinstance(key, np.generic) else key
    return plain


def unwrapped(key: Any, role: str) -> Any:
    """Return a key with each array or tensor of one element, also in a tuple, as that element.

    A tensor hashes by identity, so equal ones would be different keys. Any other value with that
    fault is refused. A missing or unhashable key is returned, for the caller to judge.
    """
    if type(key) in PLAIN_KEYS or isinstance(key, _NEVER_UNWRAPPED) or is_missing(key):
        return key
    if isinstance(key, tuple | frozenset):
        require_small_keys([key], role)
        parts = [unwrapped(part, role) for part in key]
        if all(new is old for new, old in zip(parts, key, strict=True)):
            return key
        return frozenset(parts) if isinstance(key, frozenset) else tuple(parts)
    if _is_array(key):
        return unwrapped(_only_element(key, role), role)
    if _hash_disagrees_with_equality(key):
        raise InputError(
            f"the {role} {brief(key)} hashes by identity but is not compared by identity, so "
            f"each would be a new {role}: pass text, a number or a tuple of these"
        )
    return key


def _is_array(key: Any) -> bool:
    if not callable(getattr(key, "item", None)):
        return False
    # An ordinary object may have a method of that name too.
    marks = ("shape", "ndim", "__array__")
    return any(hasattr(key, mark) for mark in marks) or _hash_disagrees_with_equality(key)


def _only_element(array: Any, role: str) -> Any:
    try:
        element = array.item()
    except (RuntimeError, TypeError, ValueError):  # PyTorch raises the first, and NumPy the last.
        element = array
    if type(element) is type(array):
        raise InputError(f"the {role} must be a single value, not the array {brief(array)}")
    return None if np.ma.is_masked(array) else element


def _hash_disagrees_with_equality(key: Any) -> bool:
    """Tell whether a key hashes by identity, and yet equals its copy or differs from itself."""
    equals: Any = type(key).__eq__
    if equals is object.__eq__:
        return False
    try:
        if hash(key) not in (object.__hash__(key), hash(id(key))):
            return False
        twin = copy.copy(key)
        return bool(key != key or (twin is not key and twin == key))
    except Exception:  # It is the user's own hashing, copying or comparing that failed.
        return False


def checked_label(label: Any) -> Hashable:
    return checked_key(label, "label")


def checked_target(target: Any) -> float:
    """Return a regression's target as a float."""
    if type(target) is float and -LARGEST_AMOUNT <= target <= LARGEST_AMOUNT:
        return target
    plain = checked_key(target, "target")
    if not abs(number := _as_float(plain)) <= LARGEST_AMOUNT:
        advice = ": use float() in Python, no quotes in JSON, or --regression with produce"
        raise InputError(
            f"the target must be a number within ±{LARGEST_AMOUNT:g}, not {brief(plain)}"
            + advice * isinstance(plain, str)
        )
    return number


def checked_id(id: Any) -> Hashable | None:
    return None if id is None else checked_key(id, "id")


def checked_groups(group: Any, differs_from: Any) -> tuple[Hashable | None, list[Hashable]]:
    if isinstance(differs_from, str) or not np.iterable(differs_from):
        raise InputError(f"differs_from must be a list of groups, not {brief(differs_from)}")
    name = None if group is None else checked_key(group, "group")
    others = [checked_key(other, "group") for other in differs_from]
    limits.require_within(len(others), limits.MOST_POINTS, "groups in differs_from")
    if name in others:
        raise InputError(f"group {brief(name)} cannot differ from itself")
    return name, others


def checked_weight(weight: Any) -> float:
    return _not_negative(weight, "a weight")


def checked_distance(distance: Any) -> float:
    return _not_negative(distance, "a distance")


def checked_similar(similar: Any) -> bool:
    """Return `similar` as a bool. The 1, 0 and -1 that other libraries use are accepted too."""
    if isinstance(similar, int | float | np.number | np.bool_) and similar in (1, 0, -1):
        return bool(similar == 1)
    raise InputError(f"similar must be True or False, not {brief(similar)}")


def pair_labels(similar: Any, distance: Any, count: int | None) -> tuple[Floats, bool]:
    """Return the checked labels of `count` pairs, and whether they are distances.

    `count` is None for a single pair.
    """
    if (similar is None) == (distance is None):
        raise InputError("a pair needs either similar or distance, and not both")
    if type(similar) is np.ndarray and similar.dtype == bool and similar.shape == (count,):
        return similar.astype(np.float64), False
    check: Callable[[Any], float] = checked_distance if similar is None else checked_similar
    name, given = ("distance", distance) if similar is None else ("similar", similar)
    checked = [check(given)] if count is None else each_or_all(given, count, check, name)
    return np.array(checked, dtype=np.float64), similar is None


def checked_prior(prior: Any, observed: float) -> float:
    """Return the share of pairs that are taken to be similar."""
    if isinstance(prior, str) and prior == "observed":
        return observed
    if not (isinstance(prior, float | np.floating) and 0 < prior < 1):
        raise InputError(
            f"prior must be a share above 0 and below 1, or 'observed', not {brief(prior)}"
        )
    return float(prior)


def require_equally_long(A: Sized, B: Sized) -> None:
    if len(A) != len(B):
        raise InputError(f"A has {len(A)} rows, but B has {len(B)}")


def column(values: Any, name: str) -> list[Any]:
    """Return a series, an array, a list or a table of one column as a list."""
    if frames.is_frame(values):
        if len(names := frames.column_names(values)) != 1:
            raise InputError(f"{name} must have one column, not {len(names)}")
        return frames.read_cells(values, names[0])
    if _is_scalar(values):
        raise InputError(f"{name} must be a series, an array or a list, not {brief(values)}")
    return [v[0] if type(v) is list and len(v) == 1 else v for v in frames.to_list(values)]


def each(values: Any, count: int, check: Callable[[Any], T], name: str) -> list[T]:
    """Check one value for each row, and return them as a list."""
    listed = column(values, name)
    if len(listed) != count:
        raise InputError(f"{name} has {len(listed)} values for {count} rows")
    checked: list[T] = []
    try:
        checked.extend(map(check, listed))
    except InputError as error:
        raise in_row(error, len(checked), count) from None
    return checked


def each_or_all(values: Any, count: int, check: Callable[[Any], T], name: str) -> list[T]:
    """Check the values as `each` does, except that a single value stands for every row."""
    return [check(values)] * count if _is_scalar(values) else each(values, count, check, name)


def for_rows(
    count: int, y: Any, w: Any, ids: Any, check: Callable[[Any], Hashable] = checked_label
) -> tuple[list[Hashable], list[float], list[Hashable | None]]:
    """Check the labels, the weights and the ids of a batch of rows."""
    return (
        each(y, count, check, "y"),
        each_or_all(w, count, checked_weight, "w"),
        each_or_all(ids, count, checked_id, "ids"),
    )


def _is_scalar(values: Any) -> bool:
    return isinstance(values, str) or not (np.iterable(values) or frames.is_frame(values))


def _as_float(value: Any) -> float:
    """Return a number as a float, and anything else, text included, as NaN."""
    try:
        return math.ldexp(value, 0)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _not_negative(value: Any, role: str) -> float:
    if not 0 <= (number := _as_float(value)) <= LARGEST_AMOUNT:
        raise InputError(
            f"{role} must be a number from 0 to {LARGEST_AMOUNT:g}, not {brief(value)}"
        )
    return number
