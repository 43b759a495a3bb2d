"""Replicas on a real broker: erasure over several partitions, and retention."""

import re

import pytest
from kafka import TopicPartition

from streamdml.kafka import produce
from streamdml.kafka.cluster import Cluster
from streamdml.stream.folder import StateFolder
from tests.helpers import holders
from tests.kafka.broker import eventually, unique
from tests.service.running import Served

pytestmark = pytest.mark.slow

ITEMS = [{"type": "item", "id": n, "x": {"b": n, "a": 1}} for n in range(40)]


def replica(broker, topic, state, *flags):
    return Served(state, "--brokers", broker.address, "--topic", topic, *flags)


def gauge(served, name):
    return float(re.search(rf"^streamdml_{name} (.*)", served.ask("/metrics")[1], re.M)[1])


def caught_up(served):
    eventually(lambda: served.ask("/health")[0] == 200)
    return served.ask("/health")[1]["problem"]


def expire(broker, topic):
    """Do what retention does."""
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): -1})


def test_a_new_replica_holds_no_user_who_was_erased(broker, tmp_path):
    topic, users = broker.topic(6), [f"user-{n}@example.org" for n in range(300)]
    pages = [
        {"type": "impression", "id": n, "time": n, "results": [1, 2], "user": users[n % 300]}
        for n in range(1500)
    ]
    with replica(broker, topic, tmp_path / "first") as first:
        first.ask(
            "/events", pages + [each | {"query": "unknown", "id": "bad"} for each in pages[:30]]
        )
        eventually(lambda: gauge(first, "users") == 300)
        first.ask("/events", [{"type": "forget", "user": user} for user in users])
        eventually(lambda: gauge(first, "users") == 0)
        first.ask("/events", pages[0] | {"id": "back", "user": "returning"})
        first.stop()
    with replica(broker, topic, tmp_path / "new") as new:
        assert caught_up(new) is None and gauge(new, "users") == 1
        new.stop()
    assert len((tmp_path / "new" / "dead-letters.jsonl").read_text().splitlines()) == 30
    assert holders(tmp_path, "@example.org") == []


def test_after_retention_a_new_replica_has_the_items_and_says_what_it_lacks(broker, tmp_path):
    topic = unique()
    produce(ITEMS[:20], brokers=broker.address, topic=topic)
    with replica(broker, topic, tmp_path / "first") as first:
        changes = [
            ITEMS[0] | {"x": None},
            ITEMS[1] | {"x": [1]},
            ITEMS[2] | {"x": {"a": 7, "b": 8}},
        ]
        assert (
            first.ask("/events", [*ITEMS[20:], *changes, {"type": "impression", "results": [1]}])[0]
            == 200
        )
        eventually(lambda: gauge(first, "items") == 39 and gauge(first, "lag_records") == 0)
        assert caught_up(first) is None
        first.stop()
    expire(broker, topic)
    for _ in range(2):
        with replica(broker, topic, tmp_path / "new") as new:
            assert "has not learned the first 44 records" in caught_up(new)
            assert (gauge(new, "items"), gauge(new, "healthy")) == (39, 0)
            new.stop()
    with replica(broker, topic, tmp_path / "new", "--skip-lost") as new:
        assert caught_up(new) is None
    old, new = (StateFolder(tmp_path / name).load().model for name in ("first", "new"))
    assert all((old.item_store.get(id) == new.item_store.get(id)).all() for id in old.item_store)
    assert old.known_features.columns == new.known_features.columns


def test_a_single_node_becomes_a_replica(broker, tmp_path):
    topic = broker.topic()
    with Served(tmp_path / "node") as node:
        node.ask("/events", [*ITEMS, {"type": "impression", "results": [1, 2], "user": "u"}])
    with replica(broker, topic, tmp_path / "node") as first:
        assert caught_up(first) is None and gauge(first, "users") == 1
        first.ask("/events", ITEMS[0] | {"id": "later"})
        with replica(broker, topic, tmp_path / "new") as new:
            assert "1 events that the first replica had" in caught_up(new)
            eventually(lambda: gauge(new, "items") == gauge(first, "items") == 41)


def test_produce_compacts_a_topic_only_while_it_has_nothing_but_items(broker):
    def settings(topic):
        found = cluster.topic_settings(topic, may_be_new=True)
        return found["cleanup.policy"], found["retention.ms"] == "-1"

    cluster, (items, mixed) = Cluster(broker.address, None), (unique(), unique())
    page = {"type": "impression", "results": [1]}
    produce(ITEMS, brokers=broker.address, topic=items)
    assert produce([*ITEMS, page], brokers=broker.address, topic=mixed) == 41
    assert (settings(items), settings(mixed)) == (("compact", False), ("delete", False))
    produce([page], brokers=broker.address, topic=items)
    assert settings(items) == ("delete", True)
    cluster.close()
