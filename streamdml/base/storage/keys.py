"""Users' feature names, labels and ids, as saved states hold them."""

import hashlib
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdml.errors import brief

_is_whole = re.compile(r"0|-?[1-9][0-9]{0,19}").fullmatch


@dataclass(frozen=True)
class Unsavable:
    """A user's value that a pickle can hold but a file cannot. Saving refuses it with `reason`."""

    value: Any
    reason: str


class RowNumber(int):
    """The id of a row that was given none. `forget` tells it from a given id that equals it."""

    __slots__ = ()


def is_savable(key: Any) -> bool:
    """Tell whether JSON can hold a feature name, label or id, and give it back as an equal."""
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, tuple):
        return all(map(is_savable, key))
    return (
        key is None or isinstance(key, str | int) or (isinstance(key, float) and math.isfinite(key))
    )


def key_digest(key: Hashable) -> int:
    """Return a positive number for a key: exact as a float, and the same in every process."""
    return 1 + int.from_bytes(hashlib.sha256(repr(key).encode(errors="replace")).digest()[:6])


def id_digest(id: Hashable) -> int:
    """Return the number that stands for an id. Ids that are equal numbers share one.

    A row number has its own, which is negative.
    """
    if type(id) is RowNumber:
        return -1 - id
    return key_digest(int(id) if isinstance(id, float | bool) and id % 1 == 0 else id)


def key_to_json(key: Hashable) -> Any:
    """Return a feature name, label or id as a saved state holds it."""
    if is_savable(key):
        return key
    return Unsavable(
        key,
        f"cannot save {brief(key)}: feature names, labels and ids must be str, int, bool, "
        "finite floats, or tuples of these",
    )


def keys_to_json(keys: Sequence[Hashable]) -> list[Any]:
    """As `key_to_json` for each, but quick for the usual types."""
    is_plain = set(map(type, keys)) <= {str, int, type(None)}
    return list(keys if is_plain else map(key_to_json, keys))


def key_from_json(value: Any) -> Hashable:
    """Undo `key_to_json`, and JSON's turning of tuples into lists."""
    if isinstance(value, list):
        return tuple(map(key_from_json, value))
    key: Hashable = value.value if isinstance(value, Unsavable) else value
    return key


def ids_to_json(ids: Sequence[Hashable]) -> list[Any]:
    """As `keys_to_json` for rows' ids, of which some may be row numbers."""
    return [
        {"row": int(id)} if type(id) is RowNumber else id if type(id) is str else key_to_json(id)
        for id in ids
    ]


def ids_from_json(saved: Sequence[Any]) -> list[Hashable]:
    return [RowNumber(id["row"]) if type(id) is dict else key_from_json(id) for id in saved]


def other_spelling(id: Hashable) -> Hashable:
    """Return 7 for "7", and "7" for 7, as two systems seldom agree on an id's type."""
    if type(id) is int and abs(id) < 10**20:
        return str(id)
    return int(id) if type(id) is str and _is_whole(id) else id
