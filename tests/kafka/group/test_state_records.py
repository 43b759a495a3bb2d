"""The records of a state topic, with no broker."""

from types import SimpleNamespace

import pytest
from kafka import TopicPartition

from streamdml import OnlineITML
from streamdml.base.model.counts import Counts
from streamdml.kafka.group.blobs import Blobs, as_records
from streamdml.kafka.group.outcome import Outcome
from streamdml.kafka.group.records import Entry, Place
from tests.helpers import blobs


def read(records):
    found = Blobs()
    for offset, record in enumerate(records):
        found.add(SimpleNamespace(**record._asdict(), offset=offset))
    return found


def test_whatever_compaction_leaves_of_an_older_value_the_newer_is_read():
    old, new = as_records("a", b"0123456", 2, 0, 0), as_records("a", b"xyz", 2, 0, 4)
    assert [record.value for record in new] == [b"xy", b"z", None, None]
    for kept in range(2 ** len(old)):
        found = read([record for bit, record in enumerate(old) if kept >> bit & 1] + new)
        assert (found.whole, found.unfinished) == ({"a": b"xyz"}, {})


@pytest.mark.parametrize("lost", range(3))
def test_pieces_of_two_writes_are_never_joined(lost):
    old, new = (as_records("a", value, 2, 0, 3) for value in (b"aabbcc", b"ddeeff"))
    found = read([*old, *new[:lost], *new[lost + 1 :]])
    assert found.whole == {"a": b"aabbcc"}
    assert "a" in found.unfinished


def test_a_tombstone_for_a_piece_in_use_is_noticed():
    records = as_records("a", b"aabbcc", 2, 0, 0)
    assert "a" in read([*records, records[1]._replace(value=None)]).unfinished


def test_a_partition_that_has_gone_quiet_loses_its_weight():
    (X, y), entries = blobs(100), {}
    for number, time in enumerate((1000, 1600, 1600)):
        (model := OnlineITML(seed=0)).learn_many(X, y)
        entry = Entry(
            1,
            time,
            None,
            100,
            Counts(100),
            {},
            Place(0, 0, 1),
            model.merger().summarize(),
        )
        entries[TopicPartition("events", number)] = entry
    weights = [each.weight for each in Outcome(entries, None, 5).summaries.values()]
    assert weights == [100 / 1024, 100, 100]
