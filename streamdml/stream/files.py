"""Files as sources of events: a table, or JSON lines."""

import logging
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from streamdml.base.features import Features
from streamdml.base.model.events import Event, Labeled
from streamdml.errors import InputError
from streamdml.stream.blocks import BlockReader
from streamdml.stream.codec import decode_event
from streamdml.stream.decoder import Decoder
from streamdml.stream.order import ClassOrder
from streamdml.stream.rows import LabeledRows, Labels, NonZeroRows
from streamdml.stream.sparse_rows import SparseLabeledRows
from streamdml.tables.formats import read_sparse_table, read_table
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from streamdml.tables.sparse import OnMostlyZeros

_log = logging.getLogger("streamdml")


class FileSource(Protocol):
    """A file's records, by line number. `columns` says how a table is read."""

    order: ClassOrder

    @property
    def columns(self) -> dict[str, Any] | None: ...

    @property
    def blocks(self) -> BlockReader | None: ...

    @property
    def features(self) -> list[str]:
        """The names that are known before any record is read."""

    def __iter__(self) -> Iterator[tuple[int, Any]]: ...

    def decode(self, record: Any) -> Event: ...

    def encode(self, record: Any) -> bytes:
        """Return the record as an event's JSON."""

    def fingerprint(self, record: Any) -> bytes:
        """Return what tells the record from any other, whatever the file's line endings."""


class EventLines:
    """A file of JSON lines as a source, with one event on each line."""

    columns = blocks = None

    def __init__(self, file: InputFile, decoder: Decoder | None = None) -> None:
        """Without a decoder, a line is always one event."""
        self._file, self.order = file, ClassOrder()
        self._decode = decode_event if decoder is None else decoder.decode
        self.features: list[str] = []

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return self._file.json_lines()

    def decode(self, record: bytes) -> Any:
        event = self._decode(record)
        if type(event) is Labeled:
            self.order.add(event.y)
        return event

    def encode(self, record: bytes) -> bytes:
        self.decode(record)
        return record.strip()

    def fingerprint(self, record: bytes) -> bytes:
        return record.strip() + b"\n"


class Shuffled:
    """Another source's records in a random order, for which they are all held in RAM."""

    def __init__(self, source: FileSource, seed: int) -> None:
        self.columns, self.features, self.order = source.columns, source.features, ClassOrder()
        self.decode, self.encode = source.decode, source.encode
        self.fingerprint = source.fingerprint
        self.blocks, self._source, self._seed = source.blocks, source, seed

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        records = list(self._source)
        order = np.random.default_rng(self._seed).permutation(len(records))
        return map(records.__getitem__, order.tolist())


def event_source(
    file: InputFile,
    reading: Reading,
    labels: Labels = "needed",
    known: Features | None = None,
    on_mostly_zeros: OnMostlyZeros = None,
    decoder: Decoder | None = None,
) -> FileSource:
    """Return a file's source of events, whether it is a table or JSON lines.

    `known` are the features of the model that is to learn from it.
    """
    if decoder is not None and decoder.setting is not None:
        return _event_lines(file, reading, decoder)
    table = read_table(file, reading, on_mostly_zeros=on_mostly_zeros)
    if table is not None:
        return LabeledRows(file, table, reading, labels, known or Features())
    return _event_lines(file, reading, decoder)


def sparse_event_source(file: InputFile, reading: Reading) -> FileSource:
    """Return a file's source of events, in which a table's rows have only what is not 0."""
    if (sparse := read_sparse_table(file, reading)) is not None:
        return SparseLabeledRows(sparse, reading)
    table = read_table(file, reading)
    return _event_lines(file, reading) if table is None else NonZeroRows(file, table, reading)


def _event_lines(file: InputFile, reading: Reading, decoder: Decoder | None = None) -> EventLines:
    for flag in ("feature", "drop", "category"):
        if getattr(reading, flag):
            raise InputError(f"--{flag} is for tables, and {file.name} holds events")
    if reading.label is not None:
        _log.warning("--label is for tables: events carry their own labels")
    return EventLines(file, decoder)
