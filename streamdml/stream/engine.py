"""The engine, which takes records to a model, wherever they come from."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from streamdml.model.counts import Counts
from streamdml.model.events import Event, Tombstone
from streamdml.model.protocol import Model
from streamdml.stream.blocks import BlockReader
from streamdml.stream.codec import decode_event, encode_event
from streamdml.stream.loop import OnReject, process


class Source(Protocol):
    """Records, each after its position: a line number, or a Kafka record.

    Decoding is separate, so that a bad record cannot end the loop. A table may also have a
    `BlockReader`, as `blocks`.
    """

    def __iter__(self) -> Iterator[tuple[Any, Any]]: ...

    def decode(self, record: Any) -> Event: ...


class Polled:
    """Kafka's records as a source. Each stands for its own position."""

    def __init__(self, records: list[Any]) -> None:
        self._records = records

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self._records, self._records, strict=True)

    @staticmethod
    def decode(record: Any) -> Event:
        if record.value is None and record.key is not None:
            return Tombstone(record.key)
        return decode_event(record.value)


class _RebuiltRecord(NamedTuple):
    """The Kafka record of an event that is refused long after it was read."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes


class Engine:
    """The engine that applies records to one model, and counts them.

    A record that is refused changes nothing. It is counted, and goes to `on_reject` with its
    position and the reason. How records are split between calls of `run` changes no result.
    """

    def __init__(self, model: Model, on_reject: OnReject, counts: Counts | None = None) -> None:
        self.model = model
        self.counts = counts or Counts()
        self._on_reject = on_reject

    def run(self, source: Source) -> None:
        """Apply all of a source's records. The model is then ready to be read or saved."""
        blocks: BlockReader | None = getattr(source, "blocks", None)
        if blocks is None:
            self._apply_each(source, source)
            return
        for block in blocks.split(source):
            if not blocks.apply(block, self.model, self.counts):
                self._apply_each(block, source)

    def end_file(self, flush: bool) -> None:
        """Tell the model that no more lines will come. Only `flush` can change its metric."""
        self.model.end_stream(flush)
        self._reject_earlier(reads_lines=True)

    def _apply_each(self, records: Iterable[tuple[Any, Any]], source: Source) -> None:
        process(records, source.decode, self._apply, self.counts, self._on_reject)
        self.model.end_batch()

    def _apply(self, event: Event, position: Any) -> int:
        applied = self.model.apply(event, position, self.counts)
        self._reject_earlier(reads_lines=type(position) is int)
        return applied

    def _reject_earlier(self, reads_lines: bool) -> None:
        for origin, fields, reason in self.model.take_rejections():
            record = _RebuiltRecord(*origin, None, encode_event(fields))
            self.counts.rejected += 1
            self._on_reject(origin.offset if reads_lines else record, reason)
