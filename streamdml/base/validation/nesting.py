"""How deeply JSON and keys nest, found without parsing or recursion."""

from collections.abc import Collection
from typing import Any

import numpy as np

from streamdml.base import limits
from streamdml.errors import InputError

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OTHERS = bytes(set(range(256)) - set(b'[{]}"'))
_TOO_LARGE = 10**limits.LONGEST_INTEGER


def require_shallow(data: bytes, limit: int) -> None:
    if data.count(b"[") + data.count(b"{") <= limit:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(_STEPS, _OTHERS), np.int8)
    is_quote = marks == ord('"')
    steps = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    if steps.cumsum(dtype=np.int32).max(initial=0) > limit:
        raise InputError(f"JSON nested too deeply: the limit is {limit} levels")


def require_small_keys(keys: Collection[Any], role: str) -> None:
    """Refuse a label, an id, a group or a feature's name that a file's header could not hold."""
    for _ in range(limits.DEEPEST_KEY + 1):
        if set(map(type, keys)) <= {str}:
            return
        if any(isinstance(key, int) and abs(key) >= _TOO_LARGE for key in keys):
            raise InputError(f"the {role} is over the limit of {limits.LONGEST_INTEGER:,} digits")
        nested = {id(key): key for key in keys if isinstance(key, tuple | frozenset)}
        if not nested:
            return
        keys = [part for key in nested.values() for part in key]
    raise InputError(f"the {role} is nested too deeply: the limit is {limits.DEEPEST_KEY} levels")
