"""What goes wrong around a consumer that is left running."""

import contextlib
import json
import sys
import threading
import time

import pytest
from kafka import TopicPartition

from streamdml import StreamError
from streamdml.kafka import MetricSubscriber, produce
from tests.helpers import mixed_events, taught
from tests.kafka.broker import eventually
from tests.kafka.runs import finished

pytestmark = pytest.mark.slow

EVENTS = mixed_events(600)


def test_no_broker_at_first_and_then_one_that_is_killed(job, own_broker, caplog):
    job.broker = own_broker
    following = MetricSubscriber(brokers=own_broker.address, topic=job.published)
    with following, job.running(publish=job.published) as result:
        eventually(lambda: "no Kafka broker answers" in caplog.text)
        own_broker.start()
        job.create(EVENTS[:300])
        eventually(lambda: following.metric and following.metric.events == 300)
        caplog.clear()
        own_broker.kill()
        eventually(lambda: "retrying" in caplog.text)
        own_broker.start()
        job.send(EVENTS[300:])
        eventually(lambda: following.metric.events == 600)
        eventually(lambda: own_broker.committed(job.group) == 600)
    assert result.result()["events"] == 600
    assert following.metric == taught(EVENTS)


def test_a_producer_that_loses_its_broker_says_what_arrived_and_leaves_no_thread(
    own_broker, caplog
):
    def events():
        yield json.loads(EVENTS[0])
        own_broker.kill()
        yield json.loads(EVENTS[1])

    own_broker.start()
    before = set(threading.enumerate())
    brief = {"request_timeout_ms": 2000, "delivery_timeout_ms": 7000}
    with pytest.raises(StreamError, match="the first 1 events arrived"):
        produce(events(), brokers=own_broker.address, topic="events", kafka_options=brief)
    assert "does not confirm" in caplog.text
    eventually(lambda: set(threading.enumerate()) <= before)


def test_sigterm_ends_the_wait_for_a_broker(job, own_broker):
    job.broker = own_broker
    process = job.start()
    next(line for line in process.stderr if "retrying" in line)
    process.terminate()
    assert finished(process)[0]["events"] == 0


def test_idling_past_the_session_timeout_and_an_added_partition(job, caplog):
    job.create(EVENTS[:200])
    with job.running(kafka_options={"session_timeout_ms": 6000}) as result:
        job.await_saved(200)
        eventually(lambda: job.broker.committed(job.group) == 200)
        written = sorted(job.state.iterdir())
        time.sleep(8)
        assert sorted(job.state.iterdir()) == written
        with job.broker.admin() as admin:
            admin.create_partitions({job.topic: 3})
            eventually(lambda: len(admin.describe_topics([job.topic])[0]["partitions"]) == 3)
        job.send(EVENTS[200:], partitions=[0, 1, 2])
        job.await_saved(600)
    assert result.result()["events"] == job.broker.committed(job.group) == 600
    assert "now has 3 partitions" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_disk_that_takes_no_more_is_waited_for(job):
    import resource

    job.create(EVENTS[:300])
    process = job.start("--checkpoint-every", 0.1, "--publish", job.published)
    eventually(lambda: job.broker.committed(job.group) == 300)
    limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (500, limits[1]))
    job.send([*EVENTS[300:], *[b"bad"] * 20])
    next(line for line in process.stderr if "cannot write" in line)
    assert job.saved().counts.events == job.broker.committed(job.group) == 300
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
    job.await_saved(620)
    process.terminate()
    assert finished(process)[0]["events"] == 600
    assert job.broker.read(job.published)[-1].value == taught(EVENTS).to_bytes()
    assert {letter["offset"] for letter in job.letters()} == set(range(600, 620))


def test_deleted_records_stop_the_run_until_it_is_told_to_skip_them(job, caplog):
    job.create(EVENTS[:100])
    job.run()
    job.send(EVENTS[100:])
    with job.broker.admin() as admin:
        admin.delete_records({TopicPartition(job.topic, 0): 250})
    for _ in range(2):
        with pytest.raises(StreamError, match=r"150 unread records .* deleted.*--skip-lost"):
            job.run()
    summary = job.run(skip_lost=True)
    assert (summary["events"], summary["lost"]) == (450, 150)
    assert "150 unread records" in caplog.text
    assert job.model.metric == taught(EVENTS[:100] + EVENTS[250:])
    assert job.run() == summary


def test_a_new_state_starts_from_whatever_is_left(job):
    job.create(EVENTS)
    with job.broker.admin() as admin:
        admin.delete_records({TopicPartition(job.topic, 0): 250})
    assert job.run()["events"] == 350


@pytest.mark.parametrize("while_running", [False, True])
def test_a_topic_made_anew_is_noticed_even_if_it_is_longer(job, while_running):
    job.create(EVENTS[:100])
    anew = pytest.raises(StreamError, match="deleted and made anew")
    with anew, job.running() if while_running else contextlib.nullcontext() as result:
        job.await_saved(100) if while_running else job.run()
        job.broker.delete(job.topic)
        job.create(EVENTS[100:])
        result.result(60) if while_running else job.run()
    assert job.saved().counts.events == 100
    assert job.run(skip_lost=True)["events"] == 600
    assert job.model.metric == taught(EVENTS)


def test_a_run_that_is_meant_to_end_reports_a_missing_topic(job):
    with pytest.raises(StreamError, match=f"there is no topic {job.topic}"):
        job.run()
    with job.broker.admin() as admin:
        assert job.topic not in admin.list_topics()


def test_a_flood_of_bad_records_is_delivered_without_waiting_for_the_clock(job):
    job.create([json.dumps("x" * 100_000).encode()] * 200)
    with job.running(checkpoint_every=1e6) as result:
        job.await_saved(80)
        eventually(lambda: len(job.letters()) >= 80)
    assert len(job.letters()) == result.result()["rejected"]
