"""Kafka Connect's decimals, which its JSON holds as base64 that only their schema explains."""

import base64
from typing import Any

from streamdml.errors import InputError, brief

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_SCALE = "io.debezium.data.VariableScaleDecimal"


def decimal(unscaled: bytes, scale: int) -> float:
    """Return the number that a signed big-endian integer stands for. A whole one stays exact."""
    digits = str(int.from_bytes(unscaled, signed=True))
    return float(f"{digits}e{-scale}") if scale else int(digits)


def with_decimals(value: Any, schema: Any) -> Any:
    """Return a value with its decimals as numbers. `schema` is an envelope's, or a JSON Schema."""
    try:
        return _read(value, schema)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"its values do not fit its schema: {brief(error)}") from None


def _read(value: Any, schema: Any) -> Any:
    if type(schema) is not dict or type(value) not in (str, dict, list):
        return value
    for branch in schema.get("oneOf", ()):  # JSON Schema's form of an optional field
        value = _read(value, branch)
    name = schema.get("name") or schema.get("title")
    if type(value) is str and name == _DECIMAL:
        return _decimal(value, (schema.get("parameters") or schema["connect.parameters"])["scale"])
    if type(value) is dict and name == _VARIABLE_SCALE:
        return _decimal(value["value"], value["scale"])
    if type(value) is dict:
        fields = schema.get("properties") or {
            field.get("field"): field for field in schema.get("fields", ())
        }
        others = schema.get("values") or schema.get("additionalProperties")
        return {key: _read(each, fields.get(key, others)) for key, each in value.items()}
    if type(value) is list and schema.get("type") == "map":  # Its keys are not text.
        return [[_read(k, schema["keys"]), _read(each, schema["values"])] for k, each in value]
    return [_read(each, schema.get("items")) for each in value] if type(value) is list else value


def _decimal(text: str, scale: Any) -> float:
    return decimal(base64.b64decode(text, validate=True), int(scale))
