"""Reading Avro, Protobuf and JSON records by their schemas in a Schema Registry."""

import contextlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote, urlsplit

from streamdml.errors import InputError, StreamError
from streamdml.kafka.errors import Unavailable
from streamdml.stream.connect import with_decimals
from streamdml.stream.decoder import Decoder, Map, SchemaId, Schemas, framed_json, schema_id

_LOGIN = "STREAMDML_REGISTRY_USER_INFO"
_NOT_FOUND = range(40400, 40500)  # the registry's own codes, unlike a proxy's plain 404
_SERIALIZED = "serialized"  # Many registries fail if asked for this form of any but Protobuf.
_TIMEOUT_SECONDS = 10

_Reader = Callable[[bytes], Any]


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
        # A client caches by id alone, so each format of a schema needs its own.
        self._clients = {form: SchemaRegistryClient(options) for form in (None, _SERIALIZED)}
        self._readers: dict[SchemaId, _Reader] = {}

    def fetch(self, values: Iterable[bytes | None]) -> None:
        for id in dict.fromkeys(schema_id(value) for value in values if value):
            if id is not None and id not in self._readers:
                with contextlib.suppress(_NotFound):
                    self._readers[id] = self._reader(id)

    def read(self, value: bytes) -> Any:
        if (id := schema_id(value)) not in self._readers:
            raise InputError(f"schema id {id} is unknown to the registry at {self._address}")
        try:
            return self._readers[id](value)
        except Exception as error:  # The libraries raise any type for damaged bytes.
            raise InputError(f"it cannot be read by its schema, {id}: {error!r:.200}") from None

    def _reader(self, id: SchemaId) -> _Reader:
        """Return a reader that needs the registry no more, as it has the schema's references."""
        from streamdml.kafka import avro, protobuf

        schema = self._schema(id)
        if schema.schema_type == "JSON":
            return partial(_read_json, schema.schema_str)
        if schema.schema_type != "PROTOBUF":
            return avro.Reader(schema, lambda reference: self._version(id, reference).schema).read

        def referenced(reference: Any) -> Any:
            # Some registries give a descriptor only by its id, and not by subject and version.
            return self._schema(self._version(id, reference).schema_id, _SERIALIZED)

        return partial(protobuf.read, protobuf.described(self._schema(id, _SERIALIZED), referenced))

    def _schema(self, id: SchemaId, form: str | None = None) -> Any:
        client = self._clients[form]
        with self._asking(id):
            if isinstance(id, int):
                schema = client.get_schema(id, fmt=form)
            else:
                schema = client.get_schema_by_guid(str(id), fmt=form)
            if schema.schema_str is None:
                client.clear_caches()
                raise ValueError("its answer holds no schema")
        return schema

    def _version(self, id: SchemaId, reference: Any) -> Any:
        with self._asking(id):
            return self._clients[None].get_version(reference.subject, reference.version, True)

    @contextlib.contextmanager
    def _asking(self, id: SchemaId) -> Iterator[None]:
        """Turn the client's errors into `_NotFound`, `Unavailable` or `StreamError`."""
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        where = f"the schema registry at {self._address}"
        try:
            yield
        except SchemaRegistryError as error:
            if error.http_status_code in (401, 403):
                raise StreamError(
                    f"{where} refuses these credentials (HTTP {error.http_status_code}): give "
                    f"USER:PASSWORD in {_LOGIN}"
                ) from None
            # A stray record may seem to have a GUID or a huge id, for which there is no route.
            is_own_404 = error.http_status_code == 404 and error.error_code not in (None, -1)
            has_no_route = is_own_404 and not (isinstance(id, int) and id < 2**31)
            if error.error_code in _NOT_FOUND or has_no_route:
                raise _NotFound from None
            raise Unavailable(f"{where} answers HTTP {error.http_status_code}") from None
        except Exception as error:  # Its HTTP library depends on the client's release.
            raise Unavailable(f"cannot get schema {id} from {where}: {error!r:.200}") from None


class _NotFound(Exception):
    """The registry has no such schema."""


def _read_json(schema: str, value: bytes) -> Any:
    fields = framed_json(value)
    return with_decimals(fields, _parsed(schema)) if "Decimal" in schema else fields


_parsed = lru_cache(json.loads)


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
