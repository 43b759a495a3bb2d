"""Learning from topics, dead letters, and one consumer at a time."""

import base64
import json
import shutil
import socket
import subprocess
import sys

import pytest
from kafka import KafkaConsumer, errors
from prometheus_client.parser import text_string_to_metric_families

from streamdml import AutoMetric, InputError, Metric, OnlineITML, OnlineNCA, StreamError
from streamdml.stream.warm_up.runs import WARM_UPS
from tests.helpers import mixed_events, taught
from tests.kafka.broker import eventually, free_port
from tests.kafka.runs import finished
from tests.kafka.services import get

EVENTS = mixed_events(350)
BAD = {
    b"": "empty",
    b"\xff\xfe{}": "UTF-8",
    EVENTS[0][:-9]: "not valid JSON",
    b"[" * 100_000: "nested too deeply",
    b'{"type": "labeled", "y": 1, "x": ' + b"[" * 60 + b"]" * 60 + b"}": "a dict or a 1-D vector",
    b'{"type": "quartet"}': "'quartet' is not one of",
    b'{"type": "pair", "a": [1, 2], "b": [3, 4], "similar": true}': "length 2 does not fit the 6",
    b'{"type": "unlabeled", "x": {"f0": 1}}': "OnlineITML cannot",
    b'{"type": "labeled", "x": {"f0": 1e999}, "y": 1}': "f0",
    b'"' + b"\x01" * (9 << 20): "over the limit",
}
ROOMY = {"max.message.bytes": str(16 << 20)}


def test_a_topic_teaches_what_its_events_do_across_restarts(job):
    job.create(EVENTS[:100])
    assert job.run()["events"] == 100
    job.send(EVENTS[100:])
    summary = job.run()
    assert job.model.metric.to_bytes() == taught(EVENTS).to_bytes()
    assert job.run() == summary
    assert job.broker.committed(job.group) == summary["events"] == 350


def test_each_learner_resumes(job, learner):
    events = mixed_events(1400)[::7]
    job.create(events[:90])
    job.run(learner(seed=0))
    job.send(events[90:])
    job.run(learner(seed=0))
    assert job.model.metric.to_bytes() == taught(events, learner(seed=0)).to_bytes()


def test_topics_can_be_added_dropped_and_taken_up_again(job):
    other = job.broker.topic(2)
    job.broker.send(other, EVENTS[:50], partitions=[0, 1])
    job.create(EVENTS[50:80])
    assert job.run()["events"] == 30
    assert job.run(topics=other)["events"] == 80
    job.send(EVENTS[80:])
    assert job.run(topics=[job.topic, other])["events"] == 350


def test_aborted_transactions_are_not_learned_and_leave_no_lag(job):
    job.create()
    with job.broker.producer(transactional_id=job.topic) as producer:
        producer.init_transactions()
        for start in range(0, 200, 50):
            producer.begin_transaction()
            for event in EVENTS[start : start + 50]:
                producer.send(job.topic, event)
            producer.flush()
            (producer.abort_transaction if start % 100 else producer.commit_transaction)()
    assert job.run(until_idle=1)["events"] == 100
    assert job.model.metric.to_bytes() == taught(EVENTS[:50] + EVENTS[100:150]).to_bytes()
    assert job.broker.committed(job.group) == 204


@pytest.mark.parametrize("to_topic", [False, True])
def test_bad_records_become_dead_letters_and_change_nothing(job, to_topic):
    job.create([*EVENTS[:100], *BAD, *EVENTS[100:]], **ROOMY)
    summary = job.run(dead_letter_topic=job.published if to_topic else None)
    assert (summary["events"], summary["rejected"]) == (350, len(BAD))
    assert job.model.metric.to_bytes() == taught(EVENTS).to_bytes()
    if to_topic:
        letters = [json.loads(record.value) for record in job.broker.read(job.published)]
    else:
        letters = job.letters()
    for offset, (letter, (value, reason)) in enumerate(zip(letters, BAD.items(), strict=True), 100):
        assert (letter["topic"], letter["partition"], letter["offset"]) == (job.topic, 0, offset)
        assert reason in letter["reason"]
        assert (letter["key"], letter["size"]) == ("key", len(value or b""))
    assert base64.b64decode(letters[1]["value_base64"]) == b"\xff\xfe{}"
    assert [letters[place]["value"] for place in (0, 2)] == ["", EVENTS[0][:-9].decode()]


def test_a_run_that_rejects_most_records_says_so(job, caplog):
    job.create([b"a,b", b"1,2"])
    job.run()
    assert "2 of the 2 records were rejected" in caplog.text
    caplog.clear()
    job.send(EVENTS[:2])
    job.run()
    assert "records were rejected" not in caplog.text


def test_a_letter_that_a_crash_cut_off_is_replaced(job):
    job.create([b"first"])
    job.run()
    with (job.state / "dead-letters.jsonl").open("a") as file:
        file.write('{"topic": "cut of')
    job.send([b"second"])
    job.run()
    assert [letter["value"] for letter in job.letters()] == ["first", "second"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (OnlineNCA(seed=0), "OnlineITML, not OnlineNCA"),
        (OnlineITML(seed=0, window_size=9), "window_size=1000, not 9"),
    ],
)
def test_resuming_with_another_learner_is_refused_by_name(job, model, message):
    job.create(EVENTS)
    job.run()
    with pytest.raises(InputError, match=message):
        job.run(model)
    assert job.run()["events"] == 350


def test_the_command_writes_and_words_the_metric_that_it_resumed(job):
    events = mixed_events(70)
    job.create(events)
    job.run(AutoMetric(seed=0))
    flags = f"--topic {job.topic} --group {job.group} --state {job.state} --until-idle 0"
    command = f"consume --brokers {job.broker.address} {flags} --out {job.folder / 'metric'}"
    printed = subprocess.check_output(
        [sys.executable, "-m", "streamdml", *command.split()], text=True
    )
    assert printed.startswith("AutoMetric: 70 events, 0 rejected, accuracy ")
    assert printed.endswith(f", serving {job.model.leader}\n")
    assert Metric.load(job.folder / "metric") == taught(events, AutoMetric(seed=0))


@pytest.mark.slow
def test_a_second_consumer_is_refused_and_the_first_gets_everything(job):
    job.create(EVENTS[:100], partitions=2)
    quick = {"session_timeout_ms": 6000}
    with job.running() as first:
        job.await_saved(100)
        assert "is locked" in finished(job.start(), 1)[1]
        with pytest.raises(StreamError, match=f"group {job.group} is in use"):
            job.run(state=job.folder / "other", kafka_options=quick)
        other = KafkaConsumer(job.topic, bootstrap_servers=job.broker.address, group_id=job.group)
        with pytest.raises(Exception, match="InconsistentGroupProtocol"):
            eventually(lambda: other.poll(1000))
        other.close()
        job.send(EVENTS[100:], partitions=[0, 1])
        job.await_saved(350)
    assert first.result()["events"] == 350


def test_a_group_is_free_once_its_consumer_has_stopped(job, caplog):
    job.create(EVENTS)
    job.run()
    assert job.run(state=job.folder / "other")["events"] == 350
    assert "another consumer" not in caplog.text


def test_the_last_commit_waits_out_a_rebalance(job, monkeypatch):
    """A member rejoins when it first learns of a topic, which may be as a short run ends."""
    commit, refusals = KafkaConsumer.commit, [errors.RebalanceInProgressError() for _ in range(5)]

    def rebalancing(*arguments, **options):
        if refusals:
            raise refusals.pop()
        commit(*arguments, **options)

    monkeypatch.setattr(KafkaConsumer, "commit", rebalancing)
    job.create(EVENTS)
    job.run()
    assert job.broker.committed(job.group) == 350


@pytest.mark.slow
def test_a_copy_of_the_state_takes_over_from_the_original(job):
    job.create(EVENTS)
    original = job.start("--checkpoint-every", 0.1)
    job.await_saved(350)
    eventually(lambda: job.broker.committed(job.group) == 350)
    shutil.copytree(job.state, job.folder / "copy")
    with job.running(state=job.folder / "copy") as copy:
        assert "copy of this state has taken over" in finished(original, 1)[1]
    assert copy.result()["events"] == 350


def test_metrics_and_health(job):
    def samples():
        families = text_string_to_metric_families(get(port, "/metrics")[1])
        return {sample.name: sample.value for family in families for sample in family.samples}

    port = free_port()
    with job.running(monitor=port, publish=job.published):
        eventually(lambda: "there is no topic" in get(port, "/health")[1])
        assert get(port, "/health")[0] == 503
        job.create([*EVENTS, b""])
        eventually(
            lambda: samples()["streamdml_rejected_total"] and samples()["streamdml_revision"]
        )
        eventually(lambda: get(port, "/health")[0] == 200)
        assert samples()["streamdml_events_total"] == 350
        assert samples()["streamdml_lag_records"] == 0
        assert get(port, "/")[0] == 404
        for route in ("/metrics", "/health"):
            with socket.create_connection(("127.0.0.1", port)) as asker:
                asker.sendall(f"HEAD {route} HTTP/1.0\r\n\r\n".encode())
                answer = b"".join(iter(lambda: asker.recv(4096), b""))
            assert answer.startswith(b"HTTP/1.0 200") and answer.endswith(b"\r\n\r\n")
    assert get(port, "/health")[0] is None


@pytest.mark.parametrize("codec", ["none", "gzip", "lz4", "snappy", "zstd"])
def test_kcat_writes_events_and_reads_the_metric(job, kcat, codec):
    job.create()
    client = [kcat, "-b", job.broker.address]
    writing = [*client, "-P", "-t", job.topic, "-z", codec]
    subprocess.run(writing, input=b"\n".join(EVENTS), check=True)
    revision = job.run(publish=job.published, name="shoes")["revision"]
    reading = [*client, "-C", "-t", job.published, "-o", "-1", "-e", "-q", "-f", "%k %h %s"]
    key, header, value = subprocess.check_output(reading).split(b" ", 2)
    assert (key, header) == (b"shoes", f"revision={revision},group={job.group}".encode())
    assert Metric.from_bytes(value) == taught(EVENTS)


def test_a_consumer_compiles_before_it_joins_its_group(job, monkeypatch):
    def warm_up():
        with job.broker.admin() as admin:
            groups.append([group["group_id"] for group in admin.list_groups()])

    groups = []
    monkeypatch.setitem(WARM_UPS, f"{job.group}:OnlineITML", warm_up)
    job.create(mixed_events(10))
    assert job.run()["events"] == 10
    warm_up()
    assert [job.group in each for each in groups] == [False, True]
