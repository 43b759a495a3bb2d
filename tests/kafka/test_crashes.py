"""Every event counts once, whenever the consumer dies."""

import os
import random
import signal
import time

import pytest

from streamdml import Metric
from tests.helpers import mixed_events, taught
from tests.kafka.crashing import STEPS
from tests.kafka.runs import finished

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

SMALL_POLLS = os.environ | {"STREAMDML_KAFKA_MAX_POLL_RECORDS": "100"}


@pytest.mark.slow
def test_a_crash_at_each_step_of_a_checkpoint(job):
    good = mixed_events(2700)
    records = [record for row in range(0, 2700, 9) for record in (*good[row : row + 9], b"bad")]
    job.create(records)
    flags = ["--publish", job.published, "--checkpoint-every", 0, "--until-idle", 0]
    position = 0
    for step in STEPS:
        crashing = job.start(*flags, program=["tests.kafka.crashing", step], env=SMALL_POLLS)
        finished(crashing, -signal.SIGKILL)
        position += 200 if step in ("learned", "letters delivered", "draft written") else 300
        saved = job.saved()
        assert saved.topics[job.topic].offsets == [position], step
        assert (saved.counts.events, saved.counts.rejected) == (position * 0.9, position / 10)
        assert job.broker.committed(job.group) <= position
        assert Metric.from_bytes(job.broker.read(job.published)[-1].value).events <= position * 0.9

    summary, _ = finished(job.start(*flags, "--out", job.folder / "metric"))
    expected = taught(good).to_bytes()
    assert (summary["events"], summary["rejected"]) == (2700, 300)
    assert (job.folder / "metric").read_bytes() == expected
    assert {letter["offset"] for letter in job.letters()} == set(range(9, 3000, 10))
    assert job.broker.committed(job.group) == 3000
    published = job.broker.read(job.published)
    revisions = [int(dict(record.headers)["revision"]) for record in published]
    assert revisions == sorted(set(revisions))
    assert (published[-1].value, revisions[-1]) == (expected, summary["revision"])
    assert not list(job.state.glob(".*"))


@pytest.mark.slow
def test_kills_at_random_moments_leave_an_exact_count_over_partitions(job):
    job.create(mixed_events(40_000), partitions=3)
    moments, reached = random.Random(0), 0
    for _ in range(3):
        process = job.start("--checkpoint-every", 0.02, env=SMALL_POLLS)
        job.await_saved(min(reached + 1, 40_000))
        time.sleep(moments.random() / 5)
        process.kill()
        finished(process, -signal.SIGKILL)
        reached = job.saved().counts.events
    assert job.run()["events"] == job.model.metric.events == 40_000


def test_sigterm_makes_a_checkpoint_and_exits_with_0(job):
    events = mixed_events(500)
    job.create([*events, b"the end"])
    process = job.start("--checkpoint-every", 1e6, "--publish", job.published)
    next(line for line in process.stderr if "rejected" in line and "JSON" in line)
    assert job.saved().counts.events == 0
    process.terminate()
    assert finished(process)[0]["events"] == job.saved().counts.events == 500
    assert job.broker.read(job.published)[-1].value == taught(events).to_bytes()
    assert job.broker.committed(job.group) == 501


def test_a_damaged_checkpoint_is_made_up_for_from_the_topic(job, caplog):
    events = mixed_events(600)
    job.create(events[:300])
    job.run(publish=job.published)
    job.send(events[300:])
    revision = job.run(publish=job.published)["revision"]
    newest = max(job.state.glob("checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-9])
    summary = job.run(publish=job.published)
    assert "checksum" in caplog.text
    assert summary["events"] == 600
    assert summary["revision"] >= revision
    assert job.broker.read(job.published)[-1].value == taught(events).to_bytes()
