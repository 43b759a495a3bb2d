"""Reading Avro, Protobuf and JSON records by their schemas in a Schema Registry."""

import os
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from streamdml.errors import InputError, StreamError
from streamdml.kafka.trouble import Unavailable
from streamdml.stream.decoder import FRAME_BYTES, Decoder, Map, Schemas, framed_json, schema_id

_LOGIN = "STREAMDML_REGISTRY_USER_INFO"
_NOT_FOUND = range(40400, 40500)  # the registry's own codes, unlike a proxy's plain 404
_TIMEOUT_SECONDS = 10


def new_decoder(map: Map | None, schema_registry: str | None) -> Decoder:
    return Decoder(map, None if schema_registry is None else Registry(schema_registry))


class Registry(Schemas):
    """A Schema Registry. Each record is read by the schema that it was written with."""

    def __init__(self, urls: str) -> None:
        try:
            with warnings.catch_warnings(record=True):  # Authlib warns of its own dependencies.
                from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise InputError(
                '--schema-registry needs the registry extra, as in pip install ".[registry]"'
            ) from None
        self._address, login = _without_login(urls)
        options = {"url": self._address, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        if login := login or os.environ.get(_LOGIN):
            if ":" not in login:
                raise InputError(f"{_LOGIN} must be USER:PASSWORD")
            options["basic.auth.user.info"] = login
        self._client = SchemaRegistryClient(options)
        self._readers: dict[int, Callable[[bytes], Any]] = {}

    def fetch(self, values: Iterable[bytes | None]) -> None:
        framed = (v for v in values if v and not v[0] and len(v) > FRAME_BYTES)
        for id, sample in {schema_id(value): value for value in framed}.items():
            if id not in self._readers:
                self._fetch(id, sample)

    def read(self, value: bytes) -> Any:
        if len(value) == FRAME_BYTES:
            raise InputError("it has a schema id, and nothing after it")
        if (reader := self._readers.get(id := schema_id(value))) is None:
            raise InputError(f"schema id {id} is unknown to the registry at {self._address}")
        try:
            return reader(value)
        except Exception as error:  # The libraries raise any type for damaged bytes.
            raise InputError(f"it cannot be read by its schema, {id}: {error!r:.200}") from None

    def _fetch(self, id: int, sample: bytes) -> None:
        import httpx
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        where = f"the schema registry at {self._address}"
        try:
            self._readers[id] = self._reader(self._client.get_schema(id, fmt="serialized"), sample)
        except SchemaRegistryError as error:
            if error.http_status_code in (401, 403):
                raise StreamError(
                    f"{where} refuses these credentials (HTTP {error.http_status_code}): give "
                    f"USER:PASSWORD in {_LOGIN}"
                ) from None
            if error.error_code not in _NOT_FOUND:
                raise Unavailable(f"{where} answers HTTP {error.http_status_code}") from None
        except (httpx.HTTPError, ValueError, AttributeError) as error:
            raise Unavailable(f"cannot get schema {id} from {where}: {error!r:.200}") from None

    def _reader(self, schema: Any, sample: bytes) -> Callable[[bytes], Any]:
        """Return a reader that needs the registry no more, as it has the schema's references."""
        import httpx
        from confluent_kafka.schema_registry.avro import AvroDeserializer
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        from streamdml.kafka import protobuf

        if schema.schema_str is None:
            raise ValueError("its answer holds no schema")
        if schema.schema_type == "JSON":
            return framed_json
        if schema.schema_type == "PROTOBUF":
            return partial(protobuf.read, protobuf.described(schema, self._client))
        reader: Callable[[bytes], Any] = AvroDeserializer(self._client)
        try:
            reader(sample)
        except (httpx.HTTPError, SchemaRegistryError):
            raise
        except Exception:  # The record's own fault, which `read` reports.
            pass
        return reader


def _without_login(urls: Any) -> tuple[str, str | None]:
    """Split the credentials from some URLs. No message shows a URL as it was given."""
    try:
        parts = [urlsplit(url.strip()) for url in urls.split(",")]
        are_sound = all(p.scheme in ("http", "https") and p.hostname and p.port != 0 for p in parts)
    except (AttributeError, ValueError):
        are_sound = False
    if not are_sound or any("@" in part.path + part.query + part.fragment for part in parts):
        raise InputError(
            "the schema registry is a URL such as https://registry:8081, with any credentials "
            f"percent-encoded, or in {_LOGIN}"
        )
    logins = (f"{unquote(p.username)}:{unquote(p.password or '')}" for p in parts if p.username)
    bare = (part._replace(netloc=part.netloc.rpartition("@")[2]).geturl() for part in parts)
    return ",".join(bare), next(logins, None)
