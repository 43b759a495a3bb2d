"""Checks on options."""

import inspect
import numbers
from collections.abc import Mapping
from typing import Any, TypeVar

from streamdml.errors import InputError, brief

T = TypeVar("T")


def require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {brief(value)}")


def require_between(name: str, value: Any, least: float, most: float) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {brief(value)}")


def chosen(catalog: Mapping[str, type[T]], name: str, role: str) -> type[T]:
    kind = catalog.get(name.lower())
    if kind is None:
        raise InputError(f"there is no {role} {brief(name)}: choose from {', '.join(catalog)}")
    return kind


def made(kind: type[T], options: Mapping[str, Any]) -> T:
    known = inspect.signature(kind).parameters
    for option in options:
        if option not in known:
            raise InputError(
                f"{kind.__name__} has no option {brief(option)}: it takes {', '.join(known)}"
            )
    return kind(**options)
