"""Unpacking fetched records, which in kafka-python takes longer than learning from them."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint


class BareRecord(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


def skip_headers_and_times(consumer: Any) -> None:
    """From now on, `consumer` may return records that have only the fields of `BareRecord`."""
    consumer._fetcher.PartitionRecords = _BareRecords


class _BareRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """A fetch with a transaction, an old format or a wrong checksum is left to kafka-python."""

    def _unpack_records(self, part: Any, fetched: Any, *deserializers: Any) -> Iterator[Any]:
        batches = list(iter(fetched.next_batch, None))
        if not all(map(self._is_plain, batches)):
            again = SimpleNamespace(next_batch=partial(next, iter(batches), None))
            yield from super()._unpack_records(part, again, *deserializers)
            return
        for batch in batches:
            self.leader_epoch = batch.leader_epoch
            try:
                yield from self._unpack_batch(batch, *part)
            except (IndexError, ValueError) as error:
                raise CorruptRecordError(f"at offset {batch.base_offset} of {part}") from error
        if batches:  # Compaction may have removed a batch's last records.
            self.next_fetch_offset = batches[-1].next_offset
        self.drain()

    def _is_plain(self, batch: Any) -> bool:
        if batch.magic != 2 or batch.is_transactional or batch.is_control_batch:
            return False
        return not self.check_crcs or batch.validate_crc()

    def _unpack_batch(self, batch: Any, topic: str, partition: int) -> Iterator[BareRecord]:
        """Each is: size, attributes, time, offset, key, value, headers (Kafka's KIP-98)."""
        batch._maybe_uncompress()
        data, at, base, new = bytes(batch._buffer), batch._pos, batch.base_offset, tuple.__new__
        while at < len(data):
            size, at = decode_varint(data, at)
            end = at + size
            _, at = decode_varint(data, at + 1)
            delta, at = decode_varint(data, at)
            size, at = decode_varint(data, at)
            key = None if size < 0 else data[at : (at := at + size)]
            size, at = decode_varint(data, at)
            value = None if size < 0 else data[at : (at := at + size)]
            if not at < end <= len(data):
                raise ValueError("a record overruns its size")
            at, self.next_fetch_offset = end, base + delta + 1
            yield new(BareRecord, (topic, partition, base + delta, key, value))
