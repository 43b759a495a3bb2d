"""Our unpacking against kafka-python's own, on batches that it built."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from streamdml.kafka.internals import BareRecord, _BareRecords
from streamdml.stream.decoder import SCHEMA_HEADER

BYTES = st.none() | st.binary(max_size=200) | st.just(b"x" * 20_000)
HEADERS = st.lists(st.tuples(st.text(max_size=3), st.none() | st.binary()), max_size=2)
BATCH = st.lists(st.tuples(st.integers(0, 2**41), BYTES, BYTES, HEADERS), min_size=1, max_size=5)

FIELDS = [name for name in BareRecord._fields if name != "headers"]


def fetch(batches, codec=0):
    data = b""
    for number, records in enumerate(batches):
        builder = MemoryRecordsBuilder(2, codec, 1 << 20)
        for record in records:
            builder.append(*record)
        builder.close()
        data += (10 * number).to_bytes(8) + bytes(builder.buffer())[8:]
    return data


def unpacked(kind, data, start=0):
    records, taken = kind(start, TopicPartition("t", 3), MemoryRecords(data)), []
    while records:
        some = [[getattr(r, name) for name in FIELDS] for r in records.take(4)]
        taken.append((some, records.next_fetch_offset))
    return taken


@given(st.lists(BATCH, max_size=3), st.integers(0, 4), st.integers(0, 4), st.integers(0, 30))
def test_the_same_records_and_positions_come_out(batches, codec, start, cut):
    data = fetch(batches, codec)[: -cut or None]
    assert unpacked(_BareRecords, data, start) == unpacked(Fetcher.PartitionRecords, data, start)


@given(BATCH, st.integers(0, 4), st.none() | st.binary(max_size=20))
def test_headers_come_out_of_a_batch_that_has_a_schema_id_in_one(batch, codec, frame):
    batch = [*batch, (0, None, b"value", [("trace", None), (SCHEMA_HEADER, frame)])]
    records = _BareRecords(0, TopicPartition("t", 3), MemoryRecords(fetch([batch], codec)))
    assert [record.headers for record in records.take(9)] == [record[3] for record in batch]


def test_a_wrong_checksum_is_refused():
    with pytest.raises(CorruptRecordError):
        unpacked(_BareRecords, fetch([[(0, None, b"value", [])]]).replace(b"value", b"vague"))
