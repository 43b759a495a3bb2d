"""Protobuf records as plain values, by a registry's schema and with no generated class."""

import base64
import io
from importlib import import_module
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from streamdml.errors import StreamError

_BUILT_IN = ("google/", "confluent/")  # A registry leaves these out of a schema's references.


def described(schema: Any, client: Any) -> Any:
    """Return the descriptor of a schema's file, with all that it imports."""
    pool = descriptor_pool.DescriptorPool()

    def add(name: str, serialized: bytes, references: Any) -> Any:
        file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
        file.name, named = name, {each.name: each for each in references or ()}
        for needed in file.dependency:
            if needed.startswith(_BUILT_IN):
                add(needed, _built_in(needed), ())
            else:
                reference = named[needed]
                found = client.get_version(reference.subject, reference.version, True, "serialized")
                add(needed, base64.b64decode(found.schema.schema_str), found.schema.references)
        return pool.AddSerializedFile(file.SerializeToString())

    try:
        return add("record.proto", base64.b64decode(schema.schema_str), schema.references)
    except (ImportError, KeyError, TypeError) as error:
        raise StreamError(f"a Protobuf schema in the registry cannot be used: {error!r}") from None


def read(file: Any, value: bytes) -> Any:
    frame = SchemaId("PROTOBUF")
    payload = frame.from_bytes(io.BytesIO(value))
    first, *nested = frame.message_indexes
    kind = list(file.message_types_by_name.values())[first]
    for index in nested:
        kind = kind.nested_types[index]
    return _fields(message_factory.GetMessageClass(kind).FromString(payload.read()))


def _built_in(name: str) -> bytes:
    module = name.removesuffix(".proto").replace("/", ".") + "_pb2"
    module = module.replace("confluent.type.", "confluent.types.")
    prefix = "confluent_kafka.schema_registry." * name.startswith("confluent/")
    serialized: bytes = import_module(prefix + module).DESCRIPTOR.serialized_pb
    return serialized


def _fields(message: Any) -> Any:
    """Return a message's fields. Protobuf's own JSON has no zeros, and long integers as text."""
    if (kind := message.DESCRIPTOR).file.package == "google.protobuf":
        is_wrapper = kind.file.name.endswith("wrappers.proto")
        return message.value if is_wrapper else json_format.MessageToDict(message)
    fields: dict[str, Any] = {}
    for field in kind.fields:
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
    return value if field.message_type is None else _fields(value)
