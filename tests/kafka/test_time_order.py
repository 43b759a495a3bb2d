"""Merging partitions by time, where clocks are wrong and fetches do not come."""

from collections import namedtuple

from streamdml.kafka import time_order
from streamdml.kafka.time_order import TimeOrder

Record = namedtuple("Record", "topic partition timestamp")
A, B = ("a", 0), ("b", 0)


def holding(**times):
    order = TimeOrder()
    order.add({(name, 0): [Record(name, 0, at) for at in own] for name, own in times.items()})
    return order


def taken(order, behind, paused=(), most=None):
    order.remove(records := order.ready(set(behind), paused, most))
    return [each.timestamp for each in records]


def test_records_wait_for_what_a_partition_with_a_backlog_may_yet_bring():
    order = holding(a=[1, 4, 6, 9], b=[2, 5])
    assert taken(order, [B], most=1) == [1]
    assert taken(order, [B]) == [2, 4, 5]
    assert taken(order, [B]) == []
    assert taken(order, [], paused=[A]) == []
    assert taken(order, [B], paused=[B]) == [6, 9]


def test_a_wrong_clock_holds_up_nothing_and_changes_no_partitions_order():
    assert taken(holding(a=[1, 1e15, 3], b=[2, 4]), [A, B]) == [1, 2, 1e15, 3]
    assert taken(holding(a=[5, 0], b=[2, 4]), [A, B]) == [5, 0]


def test_a_partition_whose_records_do_not_come_is_passed_over_until_they_do(monkeypatch):
    monkeypatch.setattr(time_order, "_PATIENCE", -1)
    order = holding(a=[1, 2])
    assert [taken(order, [B]) for _ in range(2)] == [[], [1, 2]]
    order.add({A: [Record(*A, 9)], B: [Record(*B, 3)]})
    assert taken(order, [B]) == [3]
