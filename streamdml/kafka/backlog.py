"""All that some topics hold, as a source of events."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from streamdml.errors import StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.errors import Unavailable
from streamdml.kafka.reader import read_through
from streamdml.kafka.registry import new_decoder
from streamdml.kafka.settings import Options, checked_topic
from streamdml.stream.polled import Polled


class Backlog(Polled):
    """The records of some topics, numbered from 1. It joins no group, and commits nothing."""

    def __init__(
        self,
        brokers: str,
        topics: Sequence[str],
        options: Options,
        map: str | None,
        schema_registry: str | None,
    ) -> None:
        super().__init__([], decoder := new_decoder(map, schema_registry))
        try:
            with contextlib.closing(Cluster(brokers, options)) as cluster:
                for topic in topics:
                    for records in read_through(cluster, checked_topic(topic), {}):
                        decoder.prepare(decoder.value_of(each) for each in records)
                        self._records += records
        except Unavailable as error:
            raise StreamError(str(error)) from error

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return enumerate(self._records, 1)
