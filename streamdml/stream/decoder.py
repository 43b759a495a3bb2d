"""How a user's own records become events: their framing, their envelope, and a mapping."""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from streamdml.base.limits import LARGEST_EVENT, require_within
from streamdml.base.model.events import Event
from streamdml.errors import InputError, brief
from streamdml.stream.codec import decode_event, encode_event, parsed_json
from streamdml.stream.connect import with_decimals
from streamdml.stream.lenient import is_event
from streamdml.stream.plain import plain, unwrapped_for

Map = str | Callable[[Any], Any]
Decoded = Event | tuple[Event, ...]  # An empty tuple passes over the record.

SchemaId = int | uuid.UUID

# The service begins the events that it writes itself so. They need no mapping.
OWN_PREDICT = b'\t{"type":"predict",'
SCHEMA_HEADER = "__value_schema_id"
_FRAME_BYTES = {0: 5, 1: 17}  # by Schema Registry's first byte, after which comes an id or a GUID
_SHOWN = 400  # characters of what a mapping gave


class Schemas(Protocol):
    """The readers of records that are framed with a schema's id."""

    def fetch(self, values: Iterable[bytes | None]) -> None:
        """Get the schemas that these records need. A failure that is worth a retry raises here."""

    def read(self, value: bytes) -> Any:
        """Return a record's fields, or raise `InputError`. It asks nobody."""


class Decoder:
    """A decoder of records. Whatever `decode` refuses is the record's own fault.

    `map` is a JMESPath expression or a function, from a record to an event, a list of them or None.
    """

    def __init__(self, map: Map | None = None, schemas: Schemas | None = None) -> None:
        self._map = map if map is None or callable(map) else _compiled(map)
        self._unwraps = unwrapped_for(map if isinstance(map, str) else "")
        self._schemas, self._is_expression = schemas, isinstance(map, str)
        self.setting = _named(map) if callable(map) else map  # as a state keeps it

    def value_of(self, record: Any) -> bytes | None:
        """Return a Kafka record's value, behind the schema id that a header may hold for it."""
        value: bytes | None = record.value
        if self._schemas is not None and value is not None:
            for name, frame in record.headers:
                if name == SCHEMA_HEADER and frame:
                    return bytes(frame) + value
        return value

    def key_of(self, record: Any) -> bytes:
        """Return a tombstone's key, as JSON if it was written with a schema."""
        key: bytes = record.key
        if key and schema_id(key) is not None:
            with contextlib.suppress(InputError):
                return json.dumps(self.as_seen(self.fields(key))).encode()
        return key

    def prepare(self, values: Iterable[bytes | None]) -> None:
        """Do all that could fail for another reason, before any position moves past the records."""
        if self._schemas is not None:
            self._schemas.fetch(values)

    def decode(self, value: bytes | None) -> Decoded:
        if self._map is not None and value and not value.startswith(OWN_PREDICT):
            return self.events_of(self.fields(value))
        try:
            return decode_event(value)
        except InputError:
            if not value or (schema_id(value) is None and b'"payload"' not in value):
                raise
        fields = self.fields(value)
        return decode_event(encode_event(plain(fields, _never)))

    def fields(self, value: bytes) -> Any:
        """Return a record's values, without Schema Registry's frame or Connect's envelope."""
        require_within(len(value), LARGEST_EVENT, "bytes in a record")
        if (id := schema_id(value)) is None:
            return _opened(value)
        if self._schemas is not None:
            return self._schemas.read(value)
        try:
            return framed_json(value)
        except InputError:
            raise InputError(
                f"it is framed with schema id {id}, and is not JSON: for Avro or "
                "Protobuf, give --schema-registry"
            ) from None

    def as_seen(self, record: Any) -> Any:
        """Return a record's values as an expression sees them."""
        return plain(record, _never if is_event(record) else self._unwraps)

    def events_of(self, record: Any) -> Decoded:
        if not self._is_expression:
            return self._mapped(record)
        try:
            return self._mapped(self.as_seen(record))
        except InputError:
            with contextlib.suppress(InputError):  # {"int": 3} may be a point, and not a union.
                return self._mapped(plain(record, _never))
            raise

    def _mapped(self, record: Any) -> Decoded:
        try:
            given = record if self._map is None else self._map(record)
        except Exception as error:  # It is the user's own function, or expression.
            raise InputError(f"the map failed: {type(error).__name__}: {error}") from None
        if isinstance(given, list | tuple):
            return tuple(_event(each) for each in given if each is not None)
        return () if given is None else _event(given)


PLAIN = Decoder()


def several(decoded: Decoded) -> tuple[Event, ...]:
    return decoded if isinstance(decoded, tuple) else (decoded,)


def schema_id(value: bytes) -> SchemaId | None:
    """Return the id that a record is framed with, if it has one."""
    size = _FRAME_BYTES.get(value[0])
    if size is None or len(value) < size:
        return None
    return uuid.UUID(bytes=value[1:size]) if value[0] else int.from_bytes(value[1:size])


def unframed(value: bytes) -> bytes:
    return value[_FRAME_BYTES[value[0]] :]


def framed_json(value: bytes) -> Any:
    fields = parsed_json(unframed(value))
    if not isinstance(fields, dict | list):  # A short Avro record may spell a number.
        raise InputError("its JSON is not an object or an array")
    return fields


def shown(value: Any) -> str:
    """Return plain values as JSON, or as Python writes them if they are not that."""
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return brief(value)


def _never(branch: str) -> bool:
    return False


def _opened(data: bytes) -> Any:
    """Return what is in Kafka Connect's envelope. A source of plain lines puts text there."""
    record = parsed_json(data)
    if not (isinstance(record, dict) and record.keys() == {"schema", "payload"}):
        return record
    payload = record["payload"]
    if isinstance(payload, str):
        return parsed_json(payload.encode(errors="replace"))
    return with_decimals(payload, record["schema"]) if b"Decimal" in data else payload


def _event(given: Any) -> Event:
    try:
        if not isinstance(given, Mapping):
            raise InputError('an event is a JSON object with a "type", such as "labeled"')
        return decode_event(encode_event(given))
    except InputError as error:
        raise InputError(f"{error}; the map gave {shown(given)[:_SHOWN]}") from None


def _compiled(expression: Any) -> Callable[[Any], Any]:
    import jmespath

    if not isinstance(expression, str):
        raise InputError(f"map is a JMESPath expression or a function, not {brief(expression)}")
    try:
        return jmespath.compile(expression).search
    except (ValueError, RecursionError) as error:
        why = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":")
        raise InputError(f"--map is not valid JMESPath: {why}") from None


def _named(function: Any) -> str:
    return f"function {getattr(function, '__qualname__', type(function).__name__)}"
