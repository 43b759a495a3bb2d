"""How deeply JSON nests, found without parsing it."""

import numpy as np

from streamdml.errors import InputError

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OTHERS = bytes(set(range(256)) - set(b'[{]}"'))


def require_shallow(data: bytes, limit: int) -> None:
    if data.count(b"[") + data.count(b"{") <= limit:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(_STEPS, _OTHERS), np.int8)
    is_quote = marks == ord('"')
    steps = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    if steps.cumsum(dtype=np.int32).max(initial=0) > limit:
        raise InputError(f"JSON nested too deeply: the limit is {limit} levels")
