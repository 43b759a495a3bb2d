"""Batch solves under a consumer."""

import os
import signal
import time
import urllib.request

import pytest

from streamdml import AutoMetric, Metric
from streamdml.online.learner import core_of
from tests.helpers import mixed_events, taught
from tests.kafka.broker import eventually, free_port
from tests.kafka.runs import finished

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals"),
]

EVENTS = mixed_events(1500)


def model():
    return AutoMetric(solver="itml", solve_every=400, seed=0)


@pytest.fixture(scope="module")
def unbroken():
    taught(EVENTS, learner := model())
    learner.close()
    assert learner.counts["solves"] == 3
    return learner


def test_a_solve_that_outlasts_the_poll_interval_pauses_reading_and_no_more(job, unbroken):
    job.create(EVENTS[:700])
    port, learner = free_port(), model()
    limits = {"max_poll_interval_ms": 6000, "session_timeout_ms": 6000}

    def metrics():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            return answer.read().decode().splitlines()

    def members():
        with job.broker.admin() as admin:
            group = admin.describe_groups([job.group])[job.group]
        return [(member["member_id"], member["member_assignment"]) for member in group["members"]]

    with job.running(model=learner, monitor=port, kafka_options=limits):
        job.await_saved(700)
        before, (solver,) = members(), core_of(learner).solves._process._running
        os.kill(solver.pid, signal.SIGSTOP)  # The next solve takes as long as we like.
        job.send(EVENTS[700:])
        job.await_saved(1000)
        time.sleep(7)
        assert {"streamdml_waiting 1.0", "streamdml_healthy 1.0"} <= set(metrics())
        assert job.saved().counts.events == job.broker.committed(job.group) == 1000
        assert members() == before != []
        os.kill(solver.pid, signal.SIGCONT)
        job.await_saved(1500)
        eventually(lambda: "streamdml_solves_total 3.0" in metrics())
        assert f'streamdml_candidate_served{{candidate="{learner.leader}"}} 1.0' in metrics()
    assert (learner.scores, learner.metric) == (unbroken.scores, unbroken.metric)
    assert solver.exitcode is not None


def test_sigkill_during_a_solve_ends_in_the_metric_of_an_unbroken_run(job, unbroken):
    job.create()
    flags = ["--solver", "itml", "--solve-every", 400, "--checkpoint-every", 0.02]
    for start, end in ((0, 450), (450, 830)):  # Each ends between a solve's start and its result.
        job.send(EVENTS[start:end])
        process = job.start(*flags, learner="auto")
        job.await_saved(end)
        process.kill()
        finished(process, -signal.SIGKILL)
    job.send(EVENTS[830:])
    last = job.start(*flags, "--until-idle", 0, "--out", job.folder / "metric", learner="auto")
    summary, _ = finished(last)
    assert (summary["scores"], summary["solves"]) == (unbroken.scores, 3)
    assert Metric.load(job.folder / "metric") == unbroken.metric
