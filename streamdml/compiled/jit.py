"""How every loop is compiled."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from streamdml.compiled.internals import (
    NO_C_WRAPPER,
    NO_RUNTIME,
    LinkingCompiler,
    read_installed_cache,
    type_of,
)
from streamdml.compiled.waiting import Announcer

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # Other threads, such as a Kafka heartbeat, must keep running.
    "nogil": True,
    # Full fastmath would delete the NaN tests that find missing values.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
} | NO_C_WRAPPER
_LEAN = _OPTIONS | NO_RUNTIME

# numba's cache does not tell loops that check their bounds from those that do not.
_SOURCE_DIGEST = hashlib.sha256(
    bytes([bool(numba.config.BOUNDSCHECK)])
    + b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:8]

ANNOUNCER = Announcer(_SOURCE_DIGEST)
event.register("numba:compile", ANNOUNCER)


def kernel(function: Function, options: dict[str, Any] = _OPTIONS) -> Function:
    """Compile `function` on its first call, and keep the result on disk where that is possible."""
    # numba notices a change to a loop's own file only, not to the loops that it calls.
    # It names cache files after the function, so this ties them to the whole package.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable.
        dispatcher = numba.njit(**options)(function)
    if dispatcher is not function:  # It is the same if NUMBA_DISABLE_JIT is set.
        read_installed_cache(dispatcher)
    return cast(Function, dispatcher)


def entry(function: Function, options: dict[str, Any] = _LEAN) -> Function:
    """Compile a loop that only Python calls and that makes no array, for its first call's types.

    numba takes far longer to look up the type of many arrays than to pass them, so the types are
    never looked at again: every caller must give C-ordered arrays of the same dtypes.
    """
    dispatcher: Any = kernel(function, options)
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
        return function
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            name = f"{function.__module__}.{function.__name__}"
            with ANNOUNCER.claimed(dispatcher.stats.cache_path, name):
                compiled = dispatcher.compile(_types(function, arguments))
            # Those who find it through its module are spared this call from now on.
            function.__globals__[function.__name__] = compiled
        return compiled(*arguments)

    return cast(Function, call)


def _types(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the types to compile for. That of a number is the annotated one."""
    names = function.__code__.co_varnames
    kinds = zip(map(function.__annotations__.get, names), arguments, strict=False)
    return tuple(type_of(kind() if kind in (bool, int, float) else each) for kind, each in kinds)


def query(function: Function) -> Function:
    """An `entry` that threads may call together. It keeps the GIL, as they share its work space."""
    return entry(function, _LEAN | {"nogil": False})


def inlined(function: Function, options: dict[str, Any] = _LEAN) -> Function:
    """Compile a function that makes no array into each loop that calls it. Python runs it as is."""
    options = {"forceinline": True, "pipeline_class": LinkingCompiler} | options
    return cast(Function, register_jitable(**options)(function))


def subroutine(function: Function) -> Function:
    """As `inlined`, for one that is too long to be worth a copy at each call."""
    return inlined(function, _LEAN | {"forceinline": False})


def allocating(function: Function) -> Function:
    """As `subroutine`, for one that makes arrays. Only a `kernel` may call it."""
    return inlined(function, _OPTIONS | {"forceinline": False})


def exact(function: Function) -> Function:
    """As `inlined`, but never reordered, so that it rounds alike in every loop that calls it."""
    return inlined(function, _LEAN | {"fastmath": False})


def exact_subroutine(function: Function) -> Function:
    """As `exact`, for one that is too long to be worth a copy at each call."""
    return inlined(function, _LEAN | {"fastmath": False, "forceinline": False})


def cache_folder() -> str | None:
    """Return the folder that compiled loops are kept in, or None if they cannot be kept."""
    stats = getattr(kernel(lambda: None), "stats", None)  # NUMBA_DISABLE_JIT leaves none.
    return None if stats is None else cast("str | None", stats.cache_path)
