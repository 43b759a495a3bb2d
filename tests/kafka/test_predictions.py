"""Rows and late labels on topics, and their answers on another."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from streamdml import AutoMetric, InputError, MetricRegressor
from streamdml.search import HybridRanker
from streamdml.stream import segments
from streamdml.stream.codec import encode_event
from tests.helpers import answered, late_events
from tests.kafka.broker import eventually, unique
from tests.kafka.runs import finished

MAP = "verdict && {type: 'label', id: order, y: verdict} || {type: 'predict', id: order, x: cart}"


def answers_in(job, topic):
    records = job.broker.read(topic, isolation_level="read_committed")
    return [json.loads(each.value) for each in records]


def send_own_shapes(job, topics, events):
    with job.broker.producer() as producer:
        for each in events:
            fields = {"verdict": each["y"]} if "y" in each else {"cart": each["x"]}
            value = encode_event({"order": each["id"]} | fields)
            producer.send(topics["y" in each], value, each["id"].encode())


def accuracy(answers, events):
    said = {each["id"]: each["prediction"] for each in answers}
    return np.mean([said[each["id"]] == each["y"] for each in events if "y" in each])


def test_an_answer_has_its_records_key_and_waits_for_no_checkpoint(job):
    events, out = late_events(100), job.broker.topic()
    job.create([*map(encode_event, events), b'{"type": "predict", "x": {"f0": "tall"}}'])
    with job.running(model=AutoMetric(seed=0), predictions=out, checkpoint_every=1e6) as result:
        eventually(lambda: len(job.broker.read(out)) == 100)
        assert not job.saved().counts.answered
    assert answers_in(job, out) == answered(events, AutoMetric(seed=0))[0]
    assert {each.key for each in job.broker.read(out)} == {b"key"}
    assert (result.result()["waiting"], len(job.letters())) == (40, 1)
    with pytest.raises(InputError, match="no predictions"):
        job.run(HybridRanker(), predictions=out)


@pytest.mark.slow
def test_twenty_kills_change_no_answer(job):
    events, out = late_events(4000, delay=300), job.broker.topic()
    job.create()
    moments, flags = random.Random(0), ("--predictions", out, "--checkpoint-every", 0.05)
    polls = os.environ | {"STREAMDML_KAFKA_MAX_POLL_RECORDS": "50"}
    for part in np.array_split(np.array(events), 20):
        process = job.start(*flags, learner="auto", env=polls)
        next(line for line in process.stderr if "learning from" in line)
        before = job.saved().counts.events
        job.send(list(map(encode_event, part)))
        job.await_saved(before + 1)
        time.sleep(moments.random() / 20)
        process.kill()
        finished(process, -signal.SIGKILL)
    summary = job.run(AutoMetric(seed=0), predictions=out)
    expected, found = answered(events, AutoMetric(seed=0))[0], answers_in(job, out)
    by_id = {each["id"]: each for each in expected}
    assert all(each == by_id[each["id"]] for each in found)
    assert {each["id"] for each in found} == by_id.keys()
    assert summary["accuracy"] == accuracy(expected, events)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["job", "team"])
def test_two_topics_of_the_users_own_shapes(request, broker, monkeypatch, kind):
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 4000)
    job, events, out = request.getfixturevalue(kind), late_events(900, delay=200), unique()
    topics = broker.topic(3), broker.topic(3)
    options = {"topics": topics, "map": MAP, "predictions": out, "checkpoint_every": 0.2}
    for part, workers in ((events[:700], 1), (events[700:], 2)):
        send_own_shapes(job, topics, part)
        if kind == "job":
            summary = job.run(AutoMetric(seed=0), **options)
        else:
            summary = job.run_together([AutoMetric(seed=0) for _ in range(workers)], **options)[0]
    answers = answers_in(job, out)
    assert sorted(each["id"] for each in answers) == sorted(f"r{n}" for n in range(900))
    assert (summary["joined"], summary["waiting"], summary["rejected"]) == (700, 200, 0)
    assert summary["accuracy"] == pytest.approx(accuracy(answers, events))
    assert summary["accuracy"] > summary["trivial_accuracy"] + 0.1


@pytest.mark.parametrize("kind", ["job", "team"])
def test_a_backlog_on_two_topics_is_answered_in_the_order_in_which_it_came(request, broker, kind):
    job, events, out = request.getfixturevalue(kind), late_events(2500, delay=20), unique()
    topics, first = (broker.topic(1), broker.topic(1)), int(1000 * time.time()) - len(events)
    with broker.producer() as producer:
        for number, each in enumerate(events):
            producer.send(topics["y" in each], encode_event(each), timestamp_ms=first + number)
    summary = job.run(AutoMetric(seed=0), topics=topics, predictions=out)
    assert summary["delay"] == 20 and summary["accuracy"] > 0.85
    if kind == "job":
        assert answers_in(job, out) == answered(events, AutoMetric(seed=0))[0]


def test_a_group_needs_topics_with_equally_many_partitions(team, broker):
    with pytest.raises(InputError, match="equally many partitions"):
        team.run(AutoMetric(), topics=[broker.topic(1), broker.topic(2)], predictions=unique())


def test_waiting_rows_move_from_a_folder_to_a_group(team, monkeypatch):
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 2000)
    events, folder = late_events(300, delay=100, numbers=True), team.folder / "state"
    team.create(list(map(encode_event, events[:300])))
    team.run(MetricRegressor(seed=0), state=folder, state_topic=None, publish=None, group=unique())
    team.send(list(map(encode_event, events[300:])))
    assert team.run(MetricRegressor(seed=0), from_state=folder)["joined"] == 200


@pytest.mark.slow
def test_the_example_beats_the_trivial_answer(job):
    script = Path(__file__).parents[2] / "examples" / "kafka_service" / "late_labels.py"
    with job.running(model=AutoMetric(seed=0), topics=["orders", "returns"], predictions="answers"):
        command = [sys.executable, script, job.broker.address, "2000", "1000"]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ours, trivial = (float(w.rstrip("%")) for w in said.splitlines()[-1].split() if "%" in w)
    assert ours > trivial + 10
