"""Protobuf records as plain values, by a registry's schema and with no generated class."""

import base64
import contextlib
import io
from collections.abc import Callable
from importlib import import_module
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from streamdml.errors import StreamError
from streamdml.stream.connect import decimal

_BUILT_IN = ("google/protobuf/", "google/type/", "confluent/")
_CONFLUENT = "confluent_kafka.schema_registry."
_DECIMAL = "confluent/type/decimal.proto", "confluent/types/decimal.proto"


def described(schema: Any, referenced: Callable[[Any], Any]) -> Any:
    """Return the descriptor of a schema's file. `referenced` gives the schema of a reference."""
    pool = descriptor_pool.DescriptorPool()

    def add(name: str, schema: Any) -> Any:
        serialized = base64.b64decode(schema.schema_str, validate=True)
        file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
        file.name, named = name, {each.name: each for each in schema.references or ()}
        file.dependency[:] = [
            add(needed, referenced(named[needed])).name
            if needed in named and not needed.startswith(_BUILT_IN)
            else add_built_in(_built_in(needed)).name
            for needed in file.dependency
        ]
        return pool.AddSerializedFile(file.SerializeToString())

    def add_built_in(file: Any) -> Any:
        for needed in file.dependencies:
            add_built_in(needed)
        return pool.AddSerializedFile(file.serialized_pb)

    try:
        return add("record.proto", schema)
    except (DecodeError, ImportError, KeyError, TypeError, ValueError) as error:
        raise StreamError(f"a Protobuf schema in the registry cannot be used: {error!r}") from None


def read(file: Any, value: bytes) -> Any:
    frame = SchemaId("PROTOBUF")
    payload = frame.from_bytes(io.BytesIO(value))
    first, *nested = frame.message_indexes
    kind = list(file.message_types_by_name.values())[first]
    for index in nested:
        kind = kind.nested_types[index]
    return _value(message_factory.GetMessageClass(kind).FromString(payload.read()))


def _built_in(name: str) -> Any:
    """Return the descriptor of a file that a registry leaves out of a schema's references."""
    if name in _DECIMAL:  # The client's releases differ in which of these has the message.
        return import_module(f"{_CONFLUENT}confluent.types.decimal_pb2").Decimal.DESCRIPTOR.file
    if not name.startswith(("google/", "confluent/")):
        raise KeyError(name)
    module = name.removesuffix(".proto").replace("/", ".") + "_pb2"
    return import_module(_CONFLUENT * name.startswith("confluent/") + module).DESCRIPTOR


def _value(message: Any) -> Any:
    """Return a message as its fields, or as the number or the text that it stands for."""
    kind = message.DESCRIPTOR
    if kind.full_name == "confluent.type.Decimal":
        return decimal(message.value, message.scale)
    if kind.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if kind.file.package == "google.protobuf":
        # One that has no JSON form must not refuse a record whose map may never read it.
        with contextlib.suppress(DecodeError, json_format.Error, TypeError, ValueError):
            is_any = kind.full_name == "google.protobuf.Any"
            return _unpacked(message) if is_any else json_format.MessageToDict(message)
    return _fields(message)


def _unpacked(packed: Any) -> Any:
    """Return an `Any`, if its type is well known or one of the schema's own."""
    try:
        kind = packed.DESCRIPTOR.file.pool.FindMessageTypeByName(packed.type_url.split("/")[-1])
    except KeyError:
        kind = None
    if kind is None or kind.file.package == "google.protobuf":
        return json_format.MessageToDict(packed)
    message = message_factory.GetMessageClass(kind).FromString(packed.value)
    return {"@type": packed.type_url} | _fields(message)


def _fields(message: Any) -> dict[str, Any]:
    """Return a message's fields. Protobuf's own JSON has no zeros, and long integers as text."""
    fields: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            each = field.message_type.fields_by_name["value"]
            fields[field.name] = {str(key): _plain(each, value[key]) for key in sorted(value)}
        elif field.is_repeated:
            fields[field.name] = [_plain(field, each) for each in value]
        else:
            is_absent = field.has_presence and not message.HasField(field.name)
            fields[field.name] = None if is_absent else _plain(field, value)
    return fields


def _plain(field: Any, value: Any) -> Any:
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value if field.message_type is None else _value(value)
