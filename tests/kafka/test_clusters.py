"""Clusters as teams have them: policies, compaction, expiry, truncation and several brokers."""

import json
import re
import runpy
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from kafka import errors
from kafka.record import MemoryRecords

from streamdml import InputError, Metric, OnlineITML, OnlineRCA, StreamError
from streamdml.kafka import produce
from streamdml.kafka.errors import describe
from streamdml.kafka.group.transaction import Transactions
from streamdml.kafka.internals import drop_producer
from streamdml.search import FeedbackRanker
from tests.helpers import blobs, taught
from tests.kafka.broker import SCRIPT, Broker, eventually, unique
from tests.kafka.teams import difference, labeled

pytestmark = pytest.mark.slow

X, Y = blobs(400)
EVENTS = labeled(X, Y)
QUICK_COMPACTION = {
    "cleanup.policy": "compact",
    "delete.retention.ms": "200",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0",
}


def batches(broker, topic):
    """Return the batches in a topic's files, as the broker holds them."""
    try:
        data = b"".join(map(Path.read_bytes, sorted(broker.folder.glob(f"*/{topic}-0/*.log"))))
    except FileNotFoundError:  # It is being compacted.
        return batches(broker, topic)
    return list(iter(MemoryRecords(data).next_batch, None))


def test_a_policy_of_8_mib_that_refuses_segment_settings(team, own_broker, caplog):
    jars = runpy.run_path(str(SCRIPT))["cached_jars"]()
    source = Path(__file__).with_name("Limits.java")
    subprocess.run(
        ["javac", "-proc:none", "-cp", jars / "*", "-d", own_broker.folder, source], check=True
    )
    kinds = "create.topic", "alter.config"
    own_broker.settings = {f"{kind}.policy.class.name": "Limits" for kind in kinds}
    own_broker.start()
    team.broker, wide = own_broker, np.random.default_rng(0).normal(size=(4, 1100))
    team.create(labeled(wide[:, :768], [0, 1, 0, 1]))
    assert team.run()["events"] == team.revisions()[-1][1].events == 4
    assert "is beyond this service's limits" in caplog.text
    alone = {"state": team.folder / "state", "state_topic": None, "group": unique()}
    with pytest.raises(StreamError, match="forbidden-1: ask the platform team"):
        team.run(publish="forbidden-1", **alone)
    alone |= {"state": team.folder / "wider", "topics": own_broker.topic()}
    with pytest.raises(StreamError, match=r"max\.message\.bytes is beyond this service's limits"):
        team.run(OnlineITML(init=Metric(np.eye(1100))), **alone)


def test_an_empty_control_batch_is_passed(job):
    job.create(**QUICK_COMPACTION)
    with job.broker.producer(
        transactional_id=(name := unique()), transaction_timeout_ms=500
    ) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(job.topic, EVENTS[0], b"aborted").get()
        drop_producer(producer)

    def is_emptied():
        job.send(EVENTS[1:2], key=name.encode())
        time.sleep(0.2)
        return any(b.is_control_batch and not list(b) for b in batches(job.broker, job.topic))

    eventually(is_emptied)
    summary = job.run(skip_lost=True)
    assert summary["events"] > 0 == summary["rejected"]


def test_items_are_read_anew_if_their_tombstones_may_have_expired(job, caplog):
    def add(*ids):
        events = ({"type": "item", "id": id, "x": [1.0, 2.0]} for id in ids)
        produce(events, brokers=job.broker.address, topic=items)

    def is_gone():
        add("filler")
        time.sleep(0.2)
        return not any(record.key == b"gone" for b in batches(job.broker, items) for record in b)

    items = job.broker.topic(configs=QUICK_COMPACTION)
    job.create()
    add("kept", "gone")
    assert job.run(FeedbackRanker(seed=0), items=items)["items"] == 2
    job.broker.send(items, [None], key=b"gone")
    eventually(is_gone)
    job.run(FeedbackRanker(seed=0), items=items)
    assert "reading the items anew" in caplog.text
    assert job.model.rerank([0, 0], ["kept", "filler"]) and job.model.counts["items"] == 2


def test_a_log_that_was_truncated_and_has_grown_again_is_noticed(team, own_broker):
    own_broker.start()
    team.broker = own_broker
    team.create(EVENTS[:50])
    (log,) = own_broker.folder.glob(f"*/{team.topic}-0/*.log")
    size = log.stat().st_size
    team.send(EVENTS[50:80])
    alone = {"state": team.folder / "state", "state_topic": None, "group": "alone", "publish": None}
    assert team.run()["events"] == team.run(**alone)["events"] == 80
    own_broker.kill()
    with log.open("r+b") as file:
        file.truncate(size)
    own_broker.start()
    team.send(EVENTS[80:180])
    for options in ({}, alone):
        with pytest.raises(StreamError, match="up to offset 80, but has been cut back to 50"):
            team.run(**options)
        assert team.run(skip_lost=True, **options)["events"] == 180


def test_a_groups_guards_outlast_its_offsets(team):
    team.create(EVENTS[:50], partitions=2)
    team.run()
    with team.broker.admin() as admin:
        eventually(
            lambda: admin.delete_groups([team.group]) and not team.broker.committed(team.group)
        )
    with pytest.raises(InputError, match=f"keeps its state in topic {team.state}, not mistyped"):
        team.run(state_topic="mistyped")
    team.broker.send(team.state, [None], key=f"entry/{team.topic}/1#0".encode())
    with pytest.raises(StreamError, match="has committed is gone"):
        team.run()
    team.broker.delete(team.state)
    with pytest.raises(StreamError, match="committed to it is gone"):
        team.run()


def test_idempotence_cannot_be_turned_off(job):
    options = {"max_in_flight_requests_per_connection": 10}
    produce(
        map(json.loads, EVENTS), brokers=job.broker.address, topic=job.topic, kafka_options=options
    )
    assert min(batch.producer_id for batch in batches(job.broker, job.topic)) >= 0


def test_an_error_with_no_description_is_put_into_words():
    assert "NetworkExceptionError" in describe(errors.NetworkExceptionError())


def test_clicks_that_another_partitioner_has_placed_get_a_warning(team, kcat, caplog):
    team.create(partitions=2)
    ids, when = [f"page-{n}" for n in range(100)], {"time": 1796119200}
    shown = ({"type": "impression", "id": id, "query": [1], "results": [[2]]} | when for id in ids)
    produce(shown, brokers=team.broker.address, topic=team.topic)
    clicks = (json.dumps({"type": "click", "impression": id, "position": 0} | when) for id in ids)
    lines = "".join(map("{}|{}\n".format, ids, clicks))
    subprocess.run(
        [kcat, "-Pb", team.broker.address, "-t", team.topic, "-K|"],
        input=lines.encode(),
        check=True,
    )
    assert team.run(FeedbackRanker(seed=0), until_idle=0.5)["waiting_clicks"] > 20
    assert caplog.text.count("partitioner=murmur2_random") == 1


def test_on_three_brokers_the_leaders_death_in_mid_transaction_loses_nothing(
    team, own_broker, monkeypatch, caplog
):
    own_broker.settings = {
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 500,
    }
    own_broker.start()
    files = (own_broker.folder / name for name in ("server.properties", "topics/meta.properties"))
    known = re.findall(
        r"(controller.quorum.voters|cluster.id)=(.*)", "".join(map(Path.read_text, files))
    )
    others, fence, fences = (
        [Broker(team.folder / f"broker-{n}") for n in (2, 3)],
        Transactions.fence,
        [],
    )

    def fatal(*arguments):
        fences.append(fence(*arguments))
        if len(fences) == 2:
            others[0].kill()

    try:
        for id, other in enumerate(others, 2):
            other.settings = (
                own_broker.settings | dict(known) | {"node.id": id, "process.roles": "broker"}
            )
            other.start()
        team.broker, led_by_2 = own_broker, {"assignments": {0: [2, 3, 1], 1: [2, 1, 3]}}
        with own_broker.admin() as admin:
            eventually(lambda: len(admin.describe_cluster()["brokers"]) == 3)
            compact = led_by_2 | {
                "configs": {"cleanup.policy": "compact", "min.insync.replicas": "2"}
            }
            topics = {team.topic: led_by_2, team.state: compact, team.published: compact}
            admin.create_topics(topics, wait_for_metadata=True)
        team.send(EVENTS, partitions=[0, 1])
        team.run(state_topic=(lone := unique()), group=unique(), publish=None)
        assert f"topic {lone} has one replica" in caplog.text
        monkeypatch.setattr(Transactions, "fence", fatal)
        assert team.run(OnlineRCA(seed=0))["events"] == 400 and len(fences) > 2
        assert difference(team.revisions()[-1][1], taught(EVENTS, OnlineRCA(seed=0))) < 1e-9
    finally:
        for other in others:
            other.kill()
