"""A record as plain JSON values, which is how an expression and `preview` see it."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from streamdml.errors import InputError, brief
from streamdml.stream.connect import decimal
from streamdml.stream.unions import branch_of

_SCALARS = {str, int, float, bool, type(None)}


def plain(value: Any, unwraps: Callable[[str], bool]) -> Any:
    """Return a value with numbers for decimals, and text for times, UUIDs and bytes.

    `unwraps` says which branches of Avro's JSON unions to take the values out of.
    """
    try:
        return _plain(value, unwraps)
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"its values have no JSON form: {brief(error)}") from None


def _plain(value: Any, unwraps: Callable[[str], bool]) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        if (branch := branch_of(value)) and unwraps(branch):
            return _plain(value[branch], unwraps)
        if type(value.get("value")) is bytes and value.keys() == {"scale", "value"}:
            return decimal(value["value"], value["scale"])  # Debezium's VariableScaleDecimal
        if _SCALARS.issuperset(map(type, value.values())):
            return value
        return {name: _plain(each, unwraps) for name, each in value.items()}
    if isinstance(value, list):
        is_flat = _SCALARS.issuperset(map(type, value))
        return value if is_flat else [_plain(each, unwraps) for each in value]
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return msgspec.to_builtins(value)


def unwrapped_for(expression: str) -> Callable[[str], bool]:
    """Return the test of which branches an expression does not open itself, as in total.double."""
    if re.search(r"\.\s*\*|\bvalues\(", expression):
        return lambda _: False
    named = re.findall(r'[.]\s*(\w+)|"([^"]*)"', expression)
    opened = {bare or quoted for bare, quoted in named}
    return lambda branch: branch not in opened
