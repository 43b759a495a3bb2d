"""Helpers for the readers that depend on another library."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from streamdml.errors import InputError


def optional(module: str, name: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"reading {name} needs the {extra} extra: pip install {package}") from None


@contextlib.contextmanager
def reporting_damage(name: str, kind: str) -> Iterator[None]:
    """Turn any error into an `InputError`, as libraries raise any type for a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        detail = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{name} is cut off or damaged, as {kind}: {detail}") from None
