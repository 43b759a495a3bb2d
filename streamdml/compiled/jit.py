"""How every loop is compiled."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # Other threads, such as a Kafka heartbeat, must keep running.
    "nogil": True,
    # Full fastmath would delete the NaN tests that find missing values.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

# Given a literal 0 or 1, numba compiles the loop that it goes to once more, for that value alone.
whole = cast(Callable[[int], int], np.int64)

_SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and keep the result on disk where that is possible."""
    # numba notices a change to a loop's own file only, not to the loops that it calls.
    # It names cache files after the function, so this ties them to the whole package.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No cache folder is writable.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def entry(function: Function) -> Function:
    """Compile a loop that only Python calls, for the types of its first call.

    numba takes three times as long to look up the type of `Arrays` as to pass it, so the types are
    never looked at again: every caller must give C-ordered, writable arrays of the same dtypes.
    """
    dispatcher: Any = kernel(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
        return function
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            compiled = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return compiled(*arguments)

    return cast(Function, call)


def inlined(function: Function) -> Function:
    """Compile a few lines into each loop that calls them, where a call would cost more."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))
