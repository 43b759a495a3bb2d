"""Avro records as values, by a registry's schema."""

import io
import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import fastavro

from streamdml.stream.decoder import unframed


class Reader:
    """A reader of one schema's records. `referenced` gives the schema that a reference names."""

    def __init__(self, schema: Any, referenced: Callable[[Any], Any]) -> None:
        def texts(schema: Any) -> Iterator[str]:
            for reference in schema.references or ():
                yield from texts(referenced(reference))
            yield schema.schema_str

        self._texts = list(texts(schema))

    def read(self, value: bytes) -> Any:
        record: Any = fastavro.schemaless_reader(io.BytesIO(unframed(value)), self._schema)
        return record["value"]

    @cached_property
    def _schema(self) -> Any:
        """It is parsed on first use, so a bad schema refuses only its own records."""
        *references, own = map(json.loads, self._texts)
        named: dict[str, Any] = {}
        for reference in references:
            fastavro.parse_schema(reference, named)
        # fastavro keeps the named types only with a record, and one around a value adds no byte.
        fields = [{"name": "value", "type": own}]
        return fastavro.parse_schema({"type": "record", "name": "_", "fields": fields}, named)
