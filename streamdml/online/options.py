"""The learners' options, and their checks."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from streamdml.base.discovery import KINDS
from streamdml.base.validation.options import require_between, require_whole
from streamdml.errors import InputError, brief

Options = SimpleNamespace

_MEMORY_WINDOWS = 4
_LEAST = {"n_neighbors": 1, "window_size": 1, "memory_size": 0, "n_components": 1, "seed": 0}
_LEAST |= {"solve_every": 1, "solve_delay": 1, "sample_size": 4, "neighborhood_size": 2}
_RANGES = {"learning_rate": (0, 10), "forgetting": (0, 0.5), "ridge": (1e-9, 1e3)}
_RANGES |= {"solve_timeout": (0, 1e6), "epsilon": (1e-6, 1e12), "shrinkage": (0, 1)}
_RANGES |= {"half_life": (1, 1e18), "gamma": (1e-300, 1e12)}
_MAY_BE_NONE = {"memory_size", "n_components", "seed", "solve_delay", "neighborhood_size"}
_MAY_BE_NONE |= {"shrinkage", "half_life", "gamma", "prefix", "kinds"}


def checked(name: str, value: Any) -> Any:
    """Return the plain value of an option. Those that are objects are checked as they are used."""
    if value is None and name in _MAY_BE_NONE:
        return None
    if name == "prefix" and not isinstance(value, str):
        raise InputError(f"prefix must be text or None, not {brief(value)}")
    if name == "kinds":
        return checked_kinds(value)
    if name == "n_neighbors" and isinstance(value, str):
        if value != "auto":
            raise InputError(f"n_neighbors must be 'auto' or a whole number, not {brief(value)}")
    elif name in _LEAST:
        require_whole(name, value, _LEAST[name])
        return int(value)
    elif name in _RANGES:
        require_between(name, value, *_RANGES[name])
        return float(value)
    return value


def checked_kinds(kinds: Any) -> dict[str, str]:
    if not isinstance(kinds, Mapping) or not all(
        isinstance(name, str) and isinstance(kind, str) and kind in KINDS
        for name, kind in kinds.items()
    ):
        raise InputError(
            f"kinds must give each of some columns one of {', '.join(KINDS)}; not {brief(kinds)}"
        )
    return dict(kinds)


def memory_size(options: Options) -> int:
    default = _MEMORY_WINDOWS * options.window_size * (options.n_neighbors == "auto")
    return default if options.memory_size is None else options.memory_size  # type: ignore[no-any-return]
