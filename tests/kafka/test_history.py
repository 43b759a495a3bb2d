"""Pinning and rolling back what a consumer publishes."""

import pytest

from streamdml import AutoMetric, Metric
from streamdml.kafka import History
from tests.helpers import mixed_events, taught
from tests.kafka.broker import eventually

pytestmark = pytest.mark.slow

EVENTS = mixed_events(1200)


def published(job):
    records = job.broker.read(job.published)
    return {int(dict(r.headers)["revision"]): Metric.from_bytes(r.value) for r in records}


def run(job, events):
    job.send(events)
    return job.run(AutoMetric(seed=0), publish=job.published, checkpoint_every=1e6)


def test_each_published_revision_is_kept_with_its_scores(job):
    job.create()
    summaries = [run(job, EVENTS[start : start + 300]) for start in (0, 300)]
    history = History(job.state)
    assert {e.revision: history.metric(e.revision) for e in history.entries()} == published(job)
    assert [e.scores | {"revision": e.revision} for e in history.entries()] == summaries
    (
        job.state / "history" / "revision-000000002.safetensors"
    ).unlink()  # As a crash could leave it.
    run(job, [])
    assert history.metric(2) == published(job)[2]


def test_a_pin_holds_through_learning_and_restarts_until_it_ends(job):
    job.create()
    run(job, EVENTS[:300])
    run(job, EVENTS[300:600])
    history = History(job.state)
    with job.running(model=AutoMetric(seed=0), publish=job.published):
        history.pin(1)
        eventually(lambda: len(history.entries()) == 3)
        job.send(EVENTS[600:900])
        job.await_saved(900)
    run(job, EVENTS[900:])
    metrics = published(job)
    assert (list(metrics), metrics[3], history.entries()[2].restores) == ([1, 2, 3], metrics[1], 1)
    history.unpin()
    run(job, [])
    assert published(job)[4] == taught(EVENTS, AutoMetric(seed=0))


def test_a_rollback_is_a_new_revision_and_happens_once(job):
    job.create()
    run(job, EVENTS[:300])
    run(job, EVENTS[300:600])
    History(job.state).roll_back(1)
    for events in ([], [], EVENTS[600:900], EVENTS[900:]):
        run(job, events)
    metrics, model = published(job), AutoMetric(seed=0)
    assert (list(metrics), metrics[3]) == ([1, 2, 3, 4, 5], metrics[1])
    taught(EVENTS[:600], model)
    model.roll_back_to(metrics[1])
    assert metrics[5] == taught(EVENTS[600:], model)
