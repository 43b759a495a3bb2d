"""Publishing a metric, and following it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kafka.admin import ConfigResource

from streamdml import Metric, OnlineITML, StreamError
from streamdml.kafka import MetricSubscriber, produce, publisher
from tests.helpers import mixed_events, taught
from tests.kafka.broker import eventually, unique

EVENTS = mixed_events(300)


def following(job, **options):
    return MetricSubscriber(brokers=job.broker.address, topic=job.published, **options)


def put(job, revision, value, name=b"default"):
    job.broker.send(job.published, [value], name, headers=[("revision", str(revision).encode())])


def scaled(factor):
    return Metric([[factor]])


def test_a_subscriber_follows_a_running_consumer(job):
    job.create(EVENTS[:100])
    heard = []
    subscriber = following(job, on_metric=lambda metric, revision: heard.append(revision))
    with subscriber, job.running(publish=job.published) as result:
        assert subscriber.wait(60).events <= 100
        job.send(EVENTS[100:])
        eventually(lambda: subscriber.metric.events == 300)
    assert subscriber.latest == (taught(EVENTS), result.result()["revision"])
    assert len(heard) > 1
    assert heard == sorted(set(heard))
    with job.broker.admin() as admin:
        made = admin.describe_configs([ConfigResource("TOPIC", job.published)])
    assert made["topic"][job.published]["cleanup.policy"]["value"] == "compact"


@pytest.mark.parametrize("topic_exists", [False, True])
def test_a_metric_768_wide_gets_through_a_default_broker(job, topic_exists):
    if topic_exists:
        job.broker.topic(1, job.published, {"cleanup.policy": "compact"})
    points = np.random.default_rng(0).normal(size=(60, 2, 768)).astype(np.float32)
    pairs = ({"type": "pair", "a": a, "b": b, "similar": a[0] > b[0]} for a, b in points)
    produce(pairs, brokers=job.broker.address, topic=job.topic)
    assert job.run(publish=job.published)["events"] == 60
    with following(job) as subscriber:
        assert subscriber.wait(60) == job.model.metric
    assert subscriber.metric.components.shape == (768, 768)


def test_revisions_only_grow_and_only_with_something_new(job):
    job.create(EVENTS)
    job.broker.topic(1, job.published, {"cleanup.policy": "compact"})
    put(job, 40, scaled(1).to_bytes())
    put(job, 90, scaled(1).to_bytes(), b"another model")
    assert job.run(publish=job.published)["revision"] == 41
    assert job.run(publish=job.published)["revision"] == 41
    assert len(job.broker.read(job.published)) == 3
    job.broker.delete(job.published)
    assert job.run(publish=job.published)["revision"] == 42
    assert job.broker.read(job.published)[-1].value == taught(EVENTS).to_bytes()


def test_a_running_consumer_notices_another_publisher_and_a_deleted_topic(job, caplog):
    def revisions():
        return [int(dict(record.headers)["revision"]) for record in job.broker.read(job.published)]

    job.create(EVENTS[:100])
    with job.running(publish=job.published), following(job) as subscriber:
        eventually(lambda: subscriber.metric and subscriber.metric.events == 100)
        put(job, 50, scaled(1).to_bytes())
        eventually(lambda: "another consumer published revision 50" in caplog.text)
        job.send(EVENTS[100:])
        eventually(lambda: subscriber.metric.events == 300)
        last = revisions()[-1]
        assert last > 50
        with job.broker.admin() as admin:
            admin.delete_topics([job.published])
        assert subscriber.wait(60, revision=last + 1) == taught(EVENTS)
    assert caplog.text.count("another consumer") == 1


def test_a_second_publisher_of_a_name_is_refused_while_the_first_runs(job, monkeypatch):
    monkeypatch.setattr(publisher, "_CRASHED_SECONDS", 0)
    job.create(EVENTS[:100])
    second = {"group": unique(), "state": job.folder / "second", "publish": job.published}
    with job.running(publish=job.published), following(job) as subscriber:
        subscriber.wait(60)
        with pytest.raises(StreamError, match=f"group {job.group} publishes 'default'"):
            job.run(OnlineITML(window_size=9), **second)
        assert job.run(OnlineITML(window_size=9), **second, name="other")["revision"] == 1
        groups = {
            (r.key, dict(r.headers)["group"].decode()) for r in job.broker.read(job.published)
        }
        assert groups == {(b"default", job.group), (b"other", second["group"])}
    assert job.run(OnlineITML(window_size=9), **second)["revision"] > 1


def test_a_publisher_that_is_overwritten_again_and_again_stops(job, caplog):
    job.create(EVENTS[:100])
    with pytest.raises(StreamError, match="own --name"), job.running(publish=job.published) as run:
        job.await_saved(100)
        put(job, 50, scaled(1).to_bytes())
        eventually(lambda: "another consumer published" in caplog.text)
        put(job, 90, scaled(2).to_bytes())
        run.exception(60)


def test_a_topic_of_other_records_is_not_published_to(job):
    job.create(EVENTS)
    job.broker.send(job.broker.topic(1, job.published), EVENTS)
    with pytest.raises(StreamError, match="not metrics"):
        job.run(publish=job.published)
    assert len(job.broker.read(job.published)) == len(EVENTS)


def test_a_subscriber_keeps_the_highest_whole_revision_of_its_model(job, caplog):
    def on_metric(metric, revision):
        heard.append(revision)
        raise RuntimeError("a fault of the caller's")

    heard = []
    job.broker.topic(1, job.published)
    for revision in (1, 3, 2):
        put(job, revision, scaled(revision).to_bytes())
    put(job, 4, b"damaged")
    put(job, "five", scaled(5).to_bytes())
    put(job, 6, scaled(6).to_bytes(), b"another model")
    put(job, 7, None)
    with following(job, on_metric=on_metric) as subscriber:
        assert subscriber.wait(60) == scaled(3)
        with pytest.raises(TimeoutError, match="no revision 8"):
            subscriber.wait(0.1, revision=8)
        put(job, 8, scaled(8).to_bytes())
        assert subscriber.wait(60, revision=8) == scaled(8)
    assert heard == [3, 8]
    assert "passing over revision 4" in caplog.text
    with pytest.raises(StreamError, match="closed"):
        subscriber.wait(revision=9)


def test_a_subscriber_follows_a_topic_that_is_made_anew(job):
    job.broker.topic(1, job.published)
    put(job, 7, scaled(7).to_bytes())
    with following(job) as subscriber:
        subscriber.wait(60)
        job.broker.delete(job.published)
        job.broker.topic(1, job.published)
        assert subscriber.metric == scaled(7)
        put(job, 1, scaled(1).to_bytes())
        eventually(lambda: subscriber.latest == (scaled(1), 1))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks a process that has threads")
@pytest.mark.parametrize(
    "program",
    ["both_follow", "while_connecting", "during_on_metric", "from_on_metric", "nothing_starts"],
)
def test_a_subscriber_across_a_fork(job, program):
    job.broker.topic(1, job.published)
    put(job, 1, scaled(1).to_bytes())
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-m", "tests.kafka.forking"]
    command += [program, job.broker.address, job.published]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
