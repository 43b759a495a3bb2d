"""The events that a file's content gives."""

import contextlib
import io

from streamdml.stream.files import event_source
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile


@contextlib.contextmanager
def source_of(content, make=event_source, **flags):
    data = content.encode() if isinstance(content, str) else content
    with contextlib.closing(InputFile(io.BytesIO(data), "data", len(data))) as file:
        yield make(file, Reading(**flags))


def events(content, make=event_source, **flags):
    with source_of(content, make, **flags) as source:
        return [source.decode(record) for _, record in source]


def produced(content, make=event_source, **flags):
    with source_of(content, make, **flags) as source:
        return [source.encode(record) for _, record in source]
