"""How a user's own records become events: their framing, their envelope, and a mapping."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import msgspec

from streamdml.errors import InputError, brief
from streamdml.limits import DEEPEST_EVENT, LARGEST_EVENT, require_within
from streamdml.model.events import Event
from streamdml.stream.codec import decode_event, encode_event, parsed_json
from streamdml.validation.nesting import require_shallow

Map = str | Callable[[Any], Any]
Decoded = Event | tuple[Event, ...]  # An empty tuple passes over the record.

FRAME_BYTES = 5  # Schema Registry's zero byte and schema id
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
        self._schemas = schemas
        self.setting = _named(map) if callable(map) else map  # as a state keeps it

    def prepare(self, values: Iterable[bytes | None]) -> None:
        """Do all that could fail for another reason, before any position moves past the records."""
        if self._schemas is not None:
            self._schemas.fetch(values)

    def decode(self, value: bytes | None) -> Decoded:
        if self._map is not None and value:
            return self.events_of(self.fields(value))
        try:
            return decode_event(value)
        except InputError:
            if not value or (value[0] and b'"payload"' not in value):
                raise
        return decode_event(encode_event(self.fields(value)))

    def fields(self, value: bytes) -> Any:
        """Return a record's values, without Schema Registry's frame or Connect's envelope."""
        require_within(len(value), LARGEST_EVENT, "bytes in a record")
        if value[0] or len(value) < FRAME_BYTES:
            return _opened(_json(value))
        if self._schemas is not None:
            return self._schemas.read(value)
        try:
            return framed_json(value)
        except InputError:
            raise InputError(
                f"it is framed with schema id {schema_id(value)}, and is not JSON: for Avro or "
                "Protobuf, give --schema-registry"
            ) from None

    def events_of(self, record: Any) -> Decoded:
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


def schema_id(value: bytes) -> int:
    return int.from_bytes(value[1:FRAME_BYTES])


def framed_json(value: bytes) -> Any:
    fields = _json(value[FRAME_BYTES:])
    if not isinstance(fields, dict | list):  # A short Avro record may spell a number.
        raise InputError("its JSON is not an object or an array")
    return fields


def shown(value: Any) -> str:
    """Return plain values as JSON, or as Python writes them if they are not that."""
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return brief(value)


def _json(data: bytes) -> Any:
    require_shallow(data, DEEPEST_EVENT)
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return parsed_json(data)


def _opened(record: Any) -> Any:
    """Return what is in Kafka Connect's envelope. A source of plain lines puts text there."""
    if not (isinstance(record, dict) and record.keys() == {"schema", "payload"}):
        return record
    payload = record["payload"]
    return _json(payload.encode(errors="replace")) if isinstance(payload, str) else payload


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
