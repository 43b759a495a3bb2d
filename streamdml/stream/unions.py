"""Avro's JSON form of a union, which wraps a value in the name of its type: {"double": 5.2}."""

import re
from typing import Any

_BRANCHES: dict[str, tuple[type, ...]] = {
    "boolean": (bool,),
    "int": (int,),
    "long": (int,),
    "float": (float, int),
    "double": (float, int),
    "string": (str,),
    "bytes": (str,),
    "array": (list,),
    "map": (dict,),
}
_RECORD_NAME = re.compile(r"(\w+\.)+[A-Z]\w*")


def branch_of(value: Any) -> str | None:
    """Return the name of the type that a value is wrapped in, if it is."""
    if type(value) is not dict or len(value) != 1:
        return None
    ((name, inner),) = value.items()
    is_record = type(inner) is dict and type(name) is str and _RECORD_NAME.fullmatch(name)
    return name if is_record or type(inner) in _BRANCHES.get(name, ()) else None


def unwrapped(value: Any) -> Any:
    return value if (branch := branch_of(value)) is None else value[branch]
