"""Kafka's records as a source of events."""

from collections.abc import Iterator
from typing import Any

from streamdml.base.model.events import Tombstone
from streamdml.stream.decoder import PLAIN, Decoded, Decoder


class Polled:
    """Kafka's records as a source. Each stands for its own position."""

    def __init__(self, records: list[Any], decoder: Decoder = PLAIN) -> None:
        self._records, self._decoder = records, decoder

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self._records, self._records, strict=True)

    def decode(self, record: Any) -> Decoded:
        if record.value is None and record.key is not None:
            return Tombstone(self._decoder.key_of(record))
        return self._decoder.decode(self._decoder.value_of(record))
